"""Reads a run in an object store, through a temporary mirror of the parts that are needed."""

import functools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.mirror import Mirror, shown_as
from clickforest.runtime import object_store, storage
from clickforest.runtime.storage import Folder
from clickforest.serving.versions import ENGINES

Function = TypeVar("Function", bound=Callable[..., Any])

_IN_A_RUN = re.compile(rf"(\w+://.+)/(({'|'.join(ENGINES)})(/\d+)?)")


class Place(NamedTuple):
    """What a URL names: a run's folder, an engine's, or a version's own."""

    top: str
    """The URL to mirror: the run's, if there is one."""
    inner: str
    """The path from there."""
    is_in_run: bool = True

    @classmethod
    def of(cls, url: str) -> "Place":
        found = _IN_A_RUN.fullmatch(url)
        # A run's folder may itself be named like an engine.
        if found and not any(object_store.entries(f"{url}/{engine}") for engine in ENGINES):
            return cls(found[1], found[2])
        if object_store.is_object(f"{url}/{manifest.NAME}"):
            top, _, name = url.rpartition("/")
            return cls(top, name, is_in_run=False)
        return cls(url, "")

    def parts(self, of_run: Sequence[str]) -> Sequence[str]:
        if not self.is_in_run:
            return [self.inner]
        engine = self.inner.partition("/")[0]
        return list(dict.fromkeys(filter(None, [engine, *of_run])))


@contextmanager
def mirrored(place: Place, parent: Path | None = None) -> Iterator[Mirror]:
    """An empty mirror, which only this user can read."""
    with tempfile.TemporaryDirectory(prefix="clickforest-", dir=parent) as temporary:
        # Deep enough that a look above a version's folder stays inside.
        folder = Path(temporary).resolve() / "store" / "run"
        folder.mkdir(parents=True)
        with shown_as(folder, place.top):
            yield Mirror(place.top, folder)


@contextmanager
def opened(directory: Folder, folders: Sequence[str], files: Sequence[str] = ()) -> Iterator[Path]:
    """The directory as a path. For a URL it has these parts of the run, until the block ends."""
    url = storage.url_of(directory)
    if url is None:
        yield storage.local(directory, "the run's folder")
        return
    place = Place.of(url)
    with mirrored(place) as mirror:
        mirror.pull_folders(mirror.list_folders(place.parts(folders)))
        mirror.pull_files(files)
        yield mirror.folder / place.inner


def accepts_url(*folders: str) -> Callable[[Function], Function]:
    """For a function that reads these folders of the run in its first argument, `directory`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def with_mirror(directory: Folder, *arguments: object, **options: object) -> object:
            with opened(directory, folders) as folder:
                return function(folder, *arguments, **options)

        return cast(Function, with_mirror)

    return decorate
