"""Choosing among models and their settings on validation rows."""
