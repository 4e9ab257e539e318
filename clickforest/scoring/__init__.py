"""A finished run on the user's own files and tables: `predict` and `bench`."""

from clickforest.scoring.sources import first_rows

__all__ = ["first_rows"]
