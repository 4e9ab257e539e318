"""The versions in a run's folder: which one serves, which are kept aside, and why."""
