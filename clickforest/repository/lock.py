"""Claims a run's folder, so that one process at a time changes it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError
from clickforest.serving.versions import ENGINES, HELD

MARK = ".clickforest"
_FOREIGN = {".DS_Store", "lost+found"}
_PLACES = (".", *ENGINES, *(f"{HELD}/{e}" for e in ENGINES), "checkpoints", "networks", "reports")


@contextmanager
def claimed(folder: Path, wait: bool = False) -> Iterator[None]:
    """Holds a folder that is new, empty or ours."""
    storage.local(folder, "this command's folder")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    refuse_foreign(folder, {path.name for path in folder.iterdir()})
    with locked(folder, wait):
        yield


def refuse_foreign(folder: storage.Folder, names: set[str]) -> None:
    """`names` are those of the files and folders in it."""
    if names - _FOREIGN and MARK not in names:
        raise UserError(f"{folder} holds files that are not from clickforest; choose a new folder")


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """The system drops the lock if the process is killed."""
    (folder / MARK).mkdir(exist_ok=True)
    lock = filelock.FileLock(folder / MARK / "lock", timeout=-1 if wait else 0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"another run is using {folder}; wait for it, or stop it") from None
    try:
        _clear_leftovers(folder)
        yield
    finally:
        lock.release()


def _clear_leftovers(folder: Path) -> None:
    """Of a killed run. One that died between two renames gets its old folder back."""
    for place in (folder / name for name in _PLACES):
        for old in place.glob(".*.old"):
            if not (target := old.with_name(old.name[1:-4])).exists():
                old.rename(target)
        for path in (*place.glob(".*.draft"), *place.glob(".*.old")):
            shutil.rmtree(path, ignore_errors=True)
    for path in folder.glob("*.*.*.partial"):
        path.unlink()
