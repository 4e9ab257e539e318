"""Expands a job's paths, globs and folders to its data files.

pyarrow.dataset's listing takes no globs, drops `_day=1`, and keeps empty and unfinished files.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_HIDDEN = ("_", ".")
_PARTITION = re.compile(r"\w+=")
_TABLE_MARKERS = {
    "a Delta table": "_delta_log/*",
    "an Iceberg table": "metadata/[v0-9]*.metadata.json*",
    "a Hudi table": ".hoodie/hoodie.properties",
}
"""The files that mark a table's root folder."""


def expand(patterns: Sequence[str]) -> list[str]:
    """The files that the patterns name, pattern by pattern, each pattern's sorted.

    A file that is named in full is always taken.
    """
    paths: list[str] = []
    for pattern in patterns:
        found = storage.match(pattern)
        if found != [pattern]:
            found = _data_files(found, pattern) or _data_files(_under(pattern), pattern)
            _refuse_table_formats(found)
        if not found:
            raise UserError(f"no data file matches {pattern}")
        paths += found
    return paths


def _match_in(folder: str, pattern: str) -> list[str]:
    return storage.match(f"{glob.escape(folder)}/{pattern}")


def _under(folder: str) -> list[str]:
    folder = folder.rstrip("/")
    # A glob of folders, such as day=*, is tried second: brackets may be part of a name.
    return _match_in(folder, "**") or storage.match(f"{folder}/**")


def _data_files(paths: list[str], pattern: str) -> list[str]:
    return [path for path in paths if not _in_hidden_folder(path, pattern) and _holds_rows(path)]


def _in_hidden_folder(path: str, pattern: str) -> bool:
    """Whether the path passes through a hidden folder that the pattern does not ask for.

    Hive and Spark keep unfinished output in those. A partition such as `_day=1` is not hidden.
    """
    folders = [name for name in path.split("/")[:-1] if name]
    segments = [segment for segment in pattern.split("/") if segment]
    # Up to a `**`, each segment of the pattern stands for the folder at its own depth.
    fixed = segments.index("**") if "**" in segments else len(segments)
    for depth, name in enumerate(folders):
        if not name.startswith(_HIDDEN) or _PARTITION.match(name):
            continue
        candidates = [segments[depth]] if depth < fixed else segments[fixed:]
        asking = [segment for segment in candidates if segment.startswith(_HIDDEN)]
        if not any(name == segment or fnmatchcase(name, segment) for segment in asking):
            return True
    return False


def _holds_rows(path: str) -> bool:
    """Beside its output, Hadoop leaves _SUCCESS, .crc files, unfinished copies and empty files."""
    name = path.rpartition("/")[2]
    if name.startswith(_HIDDEN) or name.endswith(("._COPYING_", "_$folder$")):
        return False
    if not name.startswith("part-"):
        return True
    with storage.open_file(path) as file:
        return bool(file.read(1))


def _refuse_table_formats(paths: Sequence[str]) -> None:
    """The folders of Delta, Iceberg and Hudi tables also hold replaced and deleted rows."""
    parquet = [path for path in paths if path.endswith(".parquet")]
    for folder in sorted({folder for path in parquet for folder in _folders_above(path)}):
        for table, marker in _TABLE_MARKERS.items():
            try:
                found = _match_in(folder, marker)
            except UserError:  # The right to list a bucket may start below this folder.
                continue
            if found:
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
