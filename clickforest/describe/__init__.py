"""Writes a job file for a log that nobody described."""

from clickforest.describe.job import describe

__all__ = ["describe"]
