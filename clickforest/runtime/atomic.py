"""Folders and files that appear, move and disappear whole, also if the process is killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickforest.runtime import storage


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """A draft folder that becomes `target` by one rename. The caller holds the run's lock."""
    draft, old = (target.with_name(f".{target.name}.{state}") for state in ("draft", "old"))
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        if target.exists():
            shutil.rmtree(old, ignore_errors=True)
            target.rename(old)
        draft.rename(target)
        _flush(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
    _flush(target.parent)


def remove(folder: Path) -> None:
    """It disappears at once, so that no reader finds half of it."""
    if folder.exists():
        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(folder.rename(draft))


def replace_file(path: Path, content: bytes) -> None:
    """Atomic and flushed to disk. A file that has this content is left alone."""
    if path.exists() and path.read_bytes() == content:
        return
    with storage.create(str(path)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    _flush(path.parent)
