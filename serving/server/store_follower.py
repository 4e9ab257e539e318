"""Keeps a folder in step with a run in an object store. The workers follow that folder, so a
version is downloaded once for all of them."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clickforest.pipeline.stored import origin
from clickforest.pipeline.stored.mirror import Mirror
from clickforest.runtime.errors import UserError
from clickforest.serving import stores
from clickforest.serving.locations import number_of
from clickforest.serving.server.options import ShadowChoice
from clickforest.serving.versions import HELD

_POLL_SECONDS = 2
_PUBLISHED_KEPT = 2
"""Workers hold the newest version and the one before. They fetch an older one if they need it."""


class StoreFollower:
    def __init__(
        self, mirror: Mirror, place: stores.Place, engine: str, shadow: ShadowChoice
    ) -> None:
        self._mirror, self._engine, self._shadow = mirror, engine, shadow
        self._inner = place.inner
        self._parts = place.parts([engine, f"{HELD}/{engine}"])
        self._downloaded: set[str] = set()

    def pull(self) -> None:
        listed = self._mirror.list_folders(self._parts)
        needed = self._needed(sorted(listed, key=lambda name: number_of(Path(name))))
        self._mirror.pull_folders(listed, needed.__contains__)
        for name in needed:  # Another program may copy a version in with its manifest first.
            origin.fetch(self._mirror.folder / name)
        for name in (self._downloaded - needed) & listed.keys():
            self._mirror.pull_folder(name, with_files=False)  # frees the disk
        self._downloaded = needed

    def follow(self, over: threading.Event) -> None:
        """While the store is out of reach, the versions that are here go on serving."""
        was_in_reach = True
        while not over.wait(_POLL_SECONDS):
            try:
                self.pull()
                was_in_reach = True
            except (OSError, UserError) as error:
                if was_in_reach:
                    with suppress(OSError):
                        print(f"Cannot look for new versions for now: {error}", file=sys.stderr)
                was_in_reach = False

    def _needed(self, oldest_first: list[str]) -> set[str]:
        if self._inner in oldest_first:
            return {self._inner}
        published = [name for name in oldest_first if name.startswith(f"{self._engine}/")]
        held = [name for name in oldest_first if name.startswith(f"{HELD}/")]
        shadows = [name for name in held if self._shadow in ("held", number_of(Path(name)))]
        return {*published[-_PUBLISHED_KEPT:], *shadows[-1:]}


@contextmanager
def followed(url: str, engine: str, shadow: ShadowChoice, parent: Path) -> Iterator[Path]:
    """The folder that stands for the URL. It lies in `parent`."""
    place, over = stores.Place.of(url), threading.Event()
    with stores.mirrored(place, parent) as mirror:
        follower = StoreFollower(mirror, place, engine, shadow)
        follower.pull()
        thread = threading.Thread(target=follower.follow, args=[over], daemon=True)
        thread.start()
        try:
            yield mirror.folder / place.inner
        finally:
            over.set()
            thread.join()
