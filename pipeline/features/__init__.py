"""Feature kinds."""
