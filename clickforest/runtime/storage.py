"""Files by path: local ones directly, and `scheme://` ones through Beam's file systems.

Beam takes seconds to import, so only a path with a scheme pays for it.
"""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from clickforest.runtime import imports
from clickforest.runtime.errors import UserError

Folder = str | os.PathLike[str]


def is_remote(path: str) -> bool:
    return "://" in path


def _beam() -> Any:
    return imports.beam().io.filesystems.FileSystems


def open_file(path: str) -> BinaryIO:
    """The file's bytes as stored, seekable."""
    if is_remote(path):
        return _beam().open(path, compression_type="uncompressed")
    return open(path, "rb")


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Writes a file that appears whole or not at all, so that a task can safely run twice."""
    draft = f"{path}.{uuid.uuid4().hex}.partial"
    if is_remote(path):
        with _beam().create(draft, compression_type="uncompressed") as file:
            yield file
        _beam().rename([draft], [path])
        return
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def match(pattern: str) -> list[str]:
    """The files that a path or a glob names, sorted."""
    if is_remote(pattern):
        try:
            return sorted(found.path for found in _beam().match([pattern])[0].metadata_list)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot list {pattern}: {error}") from error
    paths = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    return sorted(path for path in paths if os.path.isfile(path))


def stamps(paths: Iterable[str]) -> dict[str, list[float]]:
    """What changes when a file does. The status time catches a copy that kept its old date."""
    found: dict[str, list[float]] = {}
    for path in paths:
        with suppress(FileNotFoundError):
            if is_remote(path):
                for entry in _beam().match([path])[0].metadata_list:
                    found[path] = [entry.size_in_bytes, entry.last_updated_in_seconds]
            else:
                status = os.stat(path)
                found[path] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return found


def remove_tree(path: str) -> None:
    if not is_remote(path):
        shutil.rmtree(path, ignore_errors=True)
    elif found := match(f"{path}/**"):
        _beam().delete(found)
