"""Where a records folder's shards lie: in it, or in an object store.

In a store, each `prepare` writes them into a new folder inside the records folder. So the records
that are there stay whole until the new ones are.
"""

import functools
import os
import re
import threading
import uuid
from pathlib import Path

from clickforest.pipeline.stored import origin
from clickforest.runtime import object_store, storage

FILE = "shards.txt"
_INSIDE = re.compile(r"shards-[0-9a-f]{32}(/[^/]+)?$")
"""The end of such a folder's URL. A refit's is one folder deeper, and so are its records."""
_OPEN_SHARDS = 1 << 16
_OPENING = [threading.Lock() for _ in range(16)]
"""So that threads which read one shard open it once."""


def new_location(records_url: str) -> str:
    return f"{records_url}/shards-{uuid.uuid4().hex}"


def note_location(folder: Path, url: str) -> None:
    """For a records folder whose shards are under `url`."""
    (folder / FILE).write_text(url)


def remove_stale(folder: Path, records_url: str) -> None:
    """Removes the shards in the store that the records in `folder`, if any, do not use."""
    used = Shards(folder).location if folder.exists() else None
    for entry in object_store.entries(records_url):
        if _INSIDE.fullmatch(entry.url.rpartition("/")[2]) and entry.url != used:
            object_store.remove_tree(entry.url)
    if used != records_url:  # those of a run that was made on a disk, and copied to the store
        for path, entry in object_store.objects(records_url).items():
            if origin.is_shard(path) and not path.startswith("shards-"):
                object_store.remove(entry.url)


def _place_of(folder: Path) -> str:
    """A mirror's shards stay at its origin."""
    return origin.url_of(folder) or str(folder)


@functools.lru_cache(maxsize=_OPEN_SHARDS)
def _opened(url: str, reader: uuid.UUID, process: int) -> object_store.Reader:
    """Opening takes a request, and holds no connection."""
    return object_store.Reader(url)


class Shards:
    def __init__(self, folder: Path) -> None:
        self.location, self._identity = _place_of(folder), uuid.uuid4()
        origin.fetch(folder, [FILE])
        if (folder / FILE).exists():
            self.location = (folder / FILE).read_text()
            if inside := _INSIDE.search(self.location):  # A copy of the records has its own.
                self.location = f"{_place_of(folder.parent if inside[1] else folder)}/{inside[0]}"

    def read(self, name: str, offset: int, size: int) -> bytes:
        path = f"{self.location}/{name}"
        if storage.is_remote(path):
            with _OPENING[hash(path) % len(_OPENING)]:
                reader = _opened(path, self._identity, os.getpid())
            return reader.read_at(int(offset), int(size))
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def sizes(self) -> dict[str, int]:
        """Of the files that are there, by name."""
        if storage.is_remote(self.location):
            return {name: entry.size for name, entry in object_store.objects(self.location).items()}
        return {path.name: path.stat().st_size for path in Path(self.location).glob("*")}
