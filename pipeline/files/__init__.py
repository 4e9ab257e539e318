"""Reads logs (delimited text, JSON Lines, Parquet) as Arrow tables, whole or in parallel pieces."""

from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.paths import expand
from clickforest.pipeline.files.reader import cut, parts, read, scan
from clickforest.pipeline.files.rows import LazyRows, ParsedRows, Piece, coded
from clickforest.pipeline.files.skipping import for_another_file, skipped_digest

__all__ = [
    "FileOptions",
    "LazyRows",
    "ParsedRows",
    "Piece",
    "coded",
    "cut",
    "expand",
    "for_another_file",
    "parts",
    "read",
    "scan",
    "skipped_digest",
]
