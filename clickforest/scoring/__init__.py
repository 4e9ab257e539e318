"""Scores and times the user's files and tables with a finished run: `predict` and `bench`."""

from clickforest.scoring.sources import first_rows

__all__ = ["first_rows"]
