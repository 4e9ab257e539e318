"""Files by path or by URL: on a disk, or in an object store."""

import glob
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from clickforest.runtime import object_glob, object_store
from clickforest.runtime.errors import UserError

Folder = str | os.PathLike[str]

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9]+:/")
"""With one slash, as `Path` leaves it."""


def is_remote(path: str) -> bool:
    return "://" in path


def url_of(place: Folder) -> str | None:
    """None for a place on a disk."""
    return object_store.checked(os.fspath(place)) if is_remote(os.fspath(place)) else None


def identity(path: str) -> str:
    """The same for all spellings of one file's path."""
    return url_of(path) or os.path.realpath(path)


def local(place: Folder, what: str = "this") -> Path:
    """Refuses a URL, which would be taken for a folder named like its scheme."""
    if _URL.match(os.fspath(place)):
        raise UserError(
            f"{what} must be a path on a disk, not a URL; where Python takes a URL, "
            "it takes it as a str and not as a Path"
        )
    return Path(place)


def open_file(path: str) -> BinaryIO:
    """The file's bytes as stored, seekable. Each read of an object is a request."""
    if is_remote(path):
        return cast(BinaryIO, object_store.Reader(path))
    return open(path, "rb")


def create(path: str) -> AbstractContextManager[BinaryIO]:
    """Writes a file that appears whole or not at all, so that a task can safely run twice."""
    if is_remote(path):
        return _create_object(object_store.checked(path))
    local(path, "the file to write")
    return _create_file(path)


@contextmanager
def _create_object(url: str) -> Iterator[BinaryIO]:
    with tempfile.TemporaryDirectory(prefix="clickforest-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            yield file
        object_store.upload(draft, url)


@contextmanager
def _create_file(path: str) -> Iterator[BinaryIO]:
    draft = f"{path}.{uuid.uuid4().hex}.partial"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def download(url: str, path: Path) -> None:
    with open_file(url) as source, create(str(path)) as file:
        shutil.copyfileobj(source, file, 16 << 20)


def match(pattern: str) -> list[str]:
    """The files that a path or a glob names, sorted."""
    if is_remote(pattern):
        return object_glob.match(pattern)
    paths = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    return sorted(path for path in paths if os.path.isfile(path))


def stamps(paths: Iterable[str]) -> dict[str, list[float]]:
    """What changes when a file does, starting with its size. A missing file has none."""
    paths = list(paths)
    found = object_store.each(_stamp, paths) if any(map(is_remote, paths)) else map(_stamp, paths)
    return {path: stamp for path, stamp in zip(paths, found, strict=True) if stamp}


def _stamp(path: str) -> list[float]:
    """The status time catches a copy that kept its old date. An object's date is too coarse."""
    try:
        if is_remote(path):
            stored = object_store.Reader(path)
            return [stored.size, zlib.crc32(stored.etag)]
        status = os.stat(path)
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    except (FileNotFoundError, object_store.Missing):
        return []


def remove(path: str) -> None:
    """A file, if it is there."""
    if is_remote(path):
        object_store.remove(path)
    else:
        Path(path).unlink(missing_ok=True)


def remove_tree(path: str) -> None:
    if is_remote(path):
        object_store.remove_tree(path)
    else:
        shutil.rmtree(path, ignore_errors=True)
