"""From the paths, globs and folders of a job to its files."""

import glob
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from clickforest.pipeline.files.table_formats import refuse_table_formats
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_HIDDEN = ("_", ".")
_PARTITION = re.compile(r"\w+=")


def expand(patterns: Sequence[str]) -> list[str]:
    """The files that the patterns name, pattern by pattern, each pattern's sorted.

    A file that is named in full is always taken.
    """
    paths: list[str] = []
    for pattern in patterns:
        found = storage.match(pattern)
        if found != [pattern]:
            found = _data_files(found, pattern) or _data_files(_under(pattern), pattern)
            refuse_table_formats(found)
        if not found:
            raise UserError(f"no data file matches {pattern}")
        paths += found
    return paths


def _under(folder: str) -> list[str]:
    folder = folder.rstrip("/")
    literal = folder if storage.is_remote(folder) else glob.escape(folder)
    # A glob of folders, such as day=*, is tried second: brackets may be part of a name.
    return storage.match(f"{literal}/**") or storage.match(f"{folder}/**")


def _data_files(paths: list[str], pattern: str) -> list[str]:
    return [path for path in paths if not _in_hidden_folder(path, pattern) and _holds_rows(path)]


def _in_hidden_folder(path: str, pattern: str) -> bool:
    """Whether the path passes through a hidden folder that the pattern does not ask for.

    Hive and Spark keep unfinished output in those. A partition such as `_day=1` is not hidden.
    """
    folders = [name for name in path.split("/")[:-1] if name]
    parts = [part for part in pattern.split("/") if part]
    # Up to a `**`, each part of the pattern stands for the folder at its own depth.
    fixed = parts.index("**") if "**" in parts else len(parts)
    for depth, name in enumerate(folders):
        if not name.startswith(_HIDDEN) or _PARTITION.match(name):
            continue
        candidates = [parts[depth]] if depth < fixed else parts[fixed:]
        asking = [part for part in candidates if part.startswith(_HIDDEN)]
        if not any(name == part or fnmatchcase(name, part) for part in asking):
            return True
    return False


def _holds_rows(path: str) -> bool:
    """Beside its parts, Hadoop leaves _SUCCESS, .crc files, unfinished copies and empty parts."""
    name = path.rpartition("/")[2]
    if name.startswith(_HIDDEN) or name.endswith(("._COPYING_", "_$folder$")):
        return False
    if not name.startswith("part-"):
        return True
    with storage.open_file(path) as file:
        return bool(file.read(1))
