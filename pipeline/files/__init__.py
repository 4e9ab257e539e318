"""Reads logs (delimited text, JSON Lines, Parquet) as Arrow tables, whole or in parallel pieces."""

from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.paths import expand
from clickforest.pipeline.files.reader import cut, lazy_scan, read, scan
from clickforest.pipeline.files.rows import LazyRows, ParsedRows, Piece, encode_repeats
from clickforest.pipeline.files.skipping import for_another_file, skipped_digest

__all__ = [
    "FileOptions",
    "LazyRows",
    "ParsedRows",
    "Piece",
    "cut",
    "encode_repeats",
    "expand",
    "for_another_file",
    "lazy_scan",
    "read",
    "scan",
    "skipped_digest",
]
