"""Refuses Delta, Iceberg and Hudi tables, whose folders also hold replaced and deleted rows."""

import glob
import os
from collections.abc import Iterator, Sequence

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_MARKERS = {
    "a Delta table": "_delta_log/*",
    "an Iceberg table": "metadata/[v0-9]*.metadata.json*",
    "a Hudi table": ".hoodie/hoodie.properties",
}
"""The files that mark a table's root folder."""


def refuse_table_formats(paths: Sequence[str]) -> None:
    """Raises if any of the Parquet files lies in such a table, at whatever depth."""
    parquet = [path for path in paths if path.endswith(".parquet")]
    for folder in sorted({folder for path in parquet for folder in _folders_above(path)}):
        for table, marker in _MARKERS.items():
            if _has(folder, marker):
                raise UserError(
                    f"{folder} is {table}, whose files may hold replaced and deleted rows; "
                    "export its current rows to a folder of plain Parquet, and name that"
                )


def _folders_above(path: str) -> Iterator[str]:
    """From the file's own folder up to the bucket, or to the root of the disk."""
    path = path if storage.is_remote(path) else os.path.abspath(path)
    folder = path.rpartition("/")[0]
    while folder and not folder.endswith(":/"):
        yield folder
        folder = folder.rpartition("/")[0]


def _has(folder: str, marker: str) -> bool:
    literal = folder if storage.is_remote(folder) else glob.escape(folder)
    try:
        return bool(storage.match(f"{literal}/{marker}"))
    except UserError:  # The right to list a bucket may start below this folder.
        return False
