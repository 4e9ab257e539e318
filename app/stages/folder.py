"""A run's folder: claiming it, locking it, and telling whether a stage in it is up to date."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from clickforest.pipeline.errors import UserError

MARK = ".clickforest"
_FOREIGN = {".DS_Store", "lost+found"}


def key_of(*inputs: Any) -> str:
    """Stands for all that a stage's result depends on."""
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


@contextmanager
def claimed(folder: Path, wait: bool = False) -> Iterator[None]:
    """Holds a folder that is new, empty or ours. The system drops the lock if we are killed."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()} - _FOREIGN
    if names and MARK not in names:
        raise UserError(f"{folder} holds files that are not from clickforest; choose a new folder")
    (folder / MARK).mkdir(exist_ok=True)
    lock = filelock.FileLock(folder / MARK / "lock", timeout=-1 if wait else 0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"another run is using {folder}; wait for it, or choose another") from None
    try:
        _clear_leftovers(folder)
        yield
    finally:
        lock.release()


def _clear_leftovers(folder: Path) -> None:
    """Of a killed run. One that died between two renames gets its old folder back."""
    for place in (folder, *(folder / name for name in ("forest", "savedmodel", "checkpoints"))):
        for old in place.glob(".*.old"):
            if not (target := old.with_name(old.name[1:-4])).exists():
                old.rename(target)
        for path in (*place.glob(".*.draft"), *place.glob(".*.old")):
            shutil.rmtree(path, ignore_errors=True)
    for path in folder.glob("*.*.*.partial"):
        path.unlink()
