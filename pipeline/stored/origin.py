"""A stored folder in a mirror: the URL that it stands for, and fetching its files from there."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from clickforest.runtime import object_store, storage

FILE = ".origin"


def note(folder: Path, url: str) -> None:
    (folder / FILE).write_text(url)


def url_of(folder: Path) -> str | None:
    """None for a folder that is not from a store. A refit's follows from its records'."""
    if (folder / FILE).is_file():
        return (folder / FILE).read_text()
    above = folder.parent / FILE
    return f"{above.read_text()}/{folder.name}" if above.is_file() else None


def is_shard(name: str) -> bool:
    """Shards stay in the store."""
    return name.endswith(".tfrecord")


def fetch(folder: Path, only: Collection[str] | None = None) -> None:
    """Downloads the files that the origin has, and that the folder still lacks."""
    url = url_of(folder)
    if url is None:
        return

    def download(name: str) -> None:
        with suppress(object_store.Missing):  # its reader reports that
            storage.download(f"{url}/{name}", folder / name)

    names = object_store.objects(url) if only is None else only
    inside = [name for name in names if ".." not in name.split("/") and not is_shard(name)]
    object_store.each(download, [name for name in inside if not (folder / name).exists()])
