"""Reads logs (delimited text, JSON Lines, Parquet) as Arrow tables, whole or in parallel pieces."""

from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.paths import expand
from clickforest.pipeline.files.reader import column_names, cut, read, scan
from clickforest.pipeline.files.rows import Piece, Rejected, Rows

__all__ = [
    "FileOptions",
    "Piece",
    "Rejected",
    "Rows",
    "column_names",
    "cut",
    "expand",
    "read",
    "scan",
]
