"""From the paths, globs and folders of a job to its files."""

import glob
from collections.abc import Sequence

from clickforest.pipeline import storage
from clickforest.pipeline.errors import UserError


def expand(patterns: Sequence[str]) -> list[str]:
    """The files that the patterns name, pattern by pattern, each pattern's sorted."""
    paths: list[str] = []
    for pattern in patterns:
        found = storage.match(pattern)
        if found != [pattern]:
            found = [path for path in found or _under(pattern) if _holds_rows(path)]
        if not found:
            raise UserError(f"no data file matches {pattern}")
        paths += found
    return paths


def _under(folder: str) -> list[str]:
    folder = folder.rstrip("/")
    literal = folder if storage.is_remote(folder) else glob.escape(folder)
    # A glob of folders, such as day=*, is tried second: brackets may be part of a name.
    found = storage.match(f"{literal}/**") or storage.match(f"{folder}/**")
    return [path for path in found if "/_temporary/" not in path]


def _holds_rows(path: str) -> bool:
    """Beside its parts, Spark leaves _SUCCESS, .crc files and parts of no bytes."""
    name = path.rpartition("/")[2]
    if name.startswith(("_", ".")):
        return False
    if not name.startswith("part-"):
        return True
    with storage.open_file(path) as file:
        return bool(file.read(1))
