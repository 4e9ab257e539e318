"""Writing a job file for a log that nobody has described."""
