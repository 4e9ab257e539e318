"""From log files to fitted features and training records."""
