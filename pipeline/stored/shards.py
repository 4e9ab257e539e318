"""Where a records folder's shards lie: in it, or in an object store."""

from pathlib import Path

from clickforest.runtime import storage

_FILE = "shards.txt"


def note_location(folder: Path, url: str) -> None:
    """For a records folder whose shards are under `url`."""
    (folder / _FILE).write_text(url)


class Shards:
    def __init__(self, folder: Path) -> None:
        elsewhere = folder / _FILE
        self.location = elsewhere.read_text() if elsewhere.exists() else str(folder)

    def read(self, name: str, offset: int, size: int) -> bytes:
        with storage.open_file(f"{self.location}/{name}") as file:
            file.seek(offset)
            return file.read(size)
