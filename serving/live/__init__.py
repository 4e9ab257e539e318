"""Scores with side tables, counters and histories, and takes new events and rows for them."""
