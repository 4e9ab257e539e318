"""Loads versions from folders that may be damaged, or still being written."""

import gc
import glob
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError
from clickforest.serving.server.model import ServedModel

Stamp = dict[str, list[float]]

# A load can fail for a passing reason, such as memory, with no file changing afterwards.
_RETRY_SECONDS = 60


class Loader:
    """`models` and `refused` are only ever replaced whole, so other threads may read them."""

    def __init__(self, load: Callable[[Path], ServedModel]) -> None:
        self._load = load
        self.models: dict[int, ServedModel] = {}
        self.refused: dict[int, str] = {}
        """Why each version that failed to load did so."""
        self._has_garbage = False
        self._seen: dict[int, Stamp] = {}
        self._last_loads: dict[int, tuple[Stamp, float]] = {}

    def first_valid(self, folders: Mapping[int, Path]) -> ServedModel | None:
        """The first of these versions that is loaded or can be."""
        for version, folder in folders.items():
            if self._is_due(version, folder):
                self._try_load(version, folder)
            if version in self.models:
                return self.models[version]
        return None

    def unload_all_but(self, versions: Collection[int | None]) -> None:
        # A model's objects refer to each other and can be large. They are collected at the next
        # call, when requests have let go of them.
        if self._has_garbage:
            gc.collect()
        kept = {version: model for version, model in self.models.items() if version in versions}
        self._has_garbage = len(kept) < len(self.models)
        self.models = kept

    def forget_all_but(self, folders: Mapping[int, Path]) -> None:
        """A version that comes back is then loaded afresh."""
        self.refused = {v: reason for v, reason in self.refused.items() if v in folders}
        self._seen = {v: stamp for v, stamp in self._seen.items() if v in folders}

    def _is_due(self, version: int, folder: Path) -> bool:
        """Whether the folder differs from what was last tried, and has stopped changing."""
        stamp = storage.stamps(storage.match(f"{glob.escape(str(folder))}/**"))
        is_changing = self._seen.get(version, stamp) != stamp
        self._seen[version] = stamp
        if is_changing:
            return False
        last_stamp, last_time = self._last_loads.get(version, (None, 0))
        if last_stamp != stamp:
            return True
        if version in self.refused:
            return time.monotonic() - last_time > _RETRY_SECONDS
        return version not in self.models

    def _try_load(self, version: int, folder: Path) -> None:
        self._last_loads[version] = self._seen[version], time.monotonic()
        try:
            self.models = {**self.models, version: self._load(folder)}
        except Exception as error:  # Whatever is wrong with it, the other versions go on.
            reason = str(error) if isinstance(error, UserError) else repr(error)
            self.refused = {**self.refused, version: reason}
        else:
            self.refused = {v: reason for v, reason in self.refused.items() if v != version}
