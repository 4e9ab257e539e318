"""The versions that a worker holds, kept in step with the disk and with the other workers."""

import gc
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from clickforest.pipeline.errors import UserError
from clickforest.serving.server.board import Report
from clickforest.serving.server.model import Model
from clickforest.serving.versions import versions

if TYPE_CHECKING:
    from clickforest.serving.scorer import Scorer

Stamp = frozenset[tuple[str, int, int]]

# A load can fail for a passing reason, such as memory, with no file changing afterwards.
_RETRY_SECONDS = 60


class Shelf:
    """Requests read `serving` and `models` without a lock: both are only ever replaced whole."""

    def __init__(
        self, directory: Path, engine: str, name: str, load: Callable[[int], "Scorer"]
    ) -> None:
        self._directory, self._engine, self._name, self._load = directory, engine, name, load
        self.serving: Model | None = None
        self.models: dict[int, Model] = {}
        self.newest: int | None = None
        self.refused: dict[int, str] = {}
        self._seen: dict[int, Stamp] = {}
        self._tried: dict[int, tuple[Stamp, float]] = {}
        self._retired: Counter[tuple[str, str]] = Counter()
        self._counting = threading.Lock()

    def look(self) -> None:
        """Loads the highest version on disk that is sound, if it is not loaded yet."""
        present, refused = versions(self._directory, self._engine), {}
        for version in reversed(present):
            problem = self.refused.get(version)
            if self._is_due(version):
                problem = self._take(version)
            if problem:
                refused[version] = problem
            if version in self.models:
                self.newest = version
            if version in self.models or not problem:  # The latter is still being written.
                break
        self.refused = refused

    def advance(self, others: Sequence[Report]) -> None:
        """Serves the newest version once every worker has it, and drops one once none serves it.

        So a version that any worker names in a reply can be asked for from any other.
        """
        if self.newest is None:
            return
        others = [other for other in others if other.serving is not None]
        if self.serving is None or all(other.newest == self.newest for other in others):
            if self.serving is not None and self.serving.version != self.newest:
                _say(f"serving version {self.newest}")
            self.serving = self.models[self.newest]
        needed = {self.newest, self.serving.version, *(other.serving for other in others)}
        if not needed.issuperset(self.models):
            self._hold({v: model for v, model in self.models.items() if v in needed})
            gc.collect()  # A model's objects refer to each other, and can be large.

    def usage(self) -> Counter[tuple[str, str]]:
        """`Model.usage`, summed over every version that this worker has held."""
        with self._counting:
            total = self._retired.copy()
            for model in self.models.values():
                total.update(model.usage())
        return total

    def _is_due(self, version: int) -> bool:
        """Whether the folder differs from what was last tried, and has stopped changing."""
        stamp = _stamp(self._directory / self._engine / str(version))
        settled = self._seen.get(version, stamp) == stamp
        self._seen[version] = stamp
        tried, when = self._tried.get(version, (None, 0.0))
        waited = time.monotonic() - when > _RETRY_SECONDS
        if version in self.refused:
            return settled and (tried != stamp or waited)
        return settled and (tried != stamp or version not in self.models)

    def _take(self, version: int) -> str | None:
        """Loads a version, or says why it cannot."""
        self._tried[version] = self._seen[version], time.monotonic()
        try:
            model = Model(self._name, self._load(version))
        except Exception as error:  # Whatever is wrong with it, the old version goes on.
            problem = str(error) if isinstance(error, UserError) else repr(error)
            if self.serving is not None and problem != self.refused.get(version):
                _say(f"version {version} is not served: {problem}")
            return problem
        if self.serving is not None and self.serving.version == version:
            self.serving = model
        self._hold({**self.models, version: model})
        return None

    def _hold(self, models: dict[int, Model]) -> None:
        with self._counting:
            for version, model in self.models.items():
                if models.get(version) is not model:
                    self._retired.update(model.usage())
            self.models = models


def _stamp(folder: Path) -> Stamp:
    """Changes whenever a file does. Copying can keep a file's mtime, but not its ctime."""
    found = set()
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.stat(path := os.path.join(parent, name))
                found.add((path, status.st_size, status.st_ctime_ns))
    return frozenset(found)


def _say(message: str) -> None:
    with suppress(OSError):
        print(f"worker {os.getpid()}: {message}", file=sys.stderr, flush=True)
