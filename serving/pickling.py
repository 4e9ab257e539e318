"""A version's files inside a pickle, for an engine that can only be loaded from a folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def mapped_files(folder: Path) -> dict[str, np.ndarray]:
    """Each file's bytes, by relative path. They are memory-mapped, so they take no memory until
    they are read, and can still be read after the folder is moved or deleted."""
    files = {}
    for path in folder.rglob("*"):
        if path.is_file():
            data = np.memmap(path, mode="r") if path.stat().st_size else np.zeros(0, np.uint8)
            files[path.relative_to(folder).as_posix()] = np.asarray(data)
    return files


@contextmanager
def temporary_folder(files: Mapping[str, np.ndarray]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="clickforest-") as folder:
        for name, data in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data.data)
        yield Path(folder)
