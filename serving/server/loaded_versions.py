"""The versions that a worker holds, kept in step with the disk and with the other workers."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from clickforest.serving.locations import held_folder, version_folders
from clickforest.serving.scorer import Scorer
from clickforest.serving.server.loader import Loader
from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.options import Options
from clickforest.serving.server.worker_status import Counts, Report


class LoadedVersions:
    """Requests read `serving`, `models` and `shadow` without a lock: each is replaced whole."""

    def __init__(self, options: Options, load: Callable[[Path], Scorer]) -> None:
        self._options = options
        self._published = Loader(lambda folder: ServedModel(options.name, load(folder)))
        self._held = Loader(lambda folder: ServedModel(options.name, load(folder)))
        self.serving: ServedModel | None = None
        """What a request gets unless it names a version."""
        self.models: dict[int, ServedModel] = {}
        """The versions that a request may name, the newest first."""
        self.shadow: ServedModel | None = None
        self.newest: int | None = None
        self.refused: dict[int, str] = {}
        self._counted: set[ServedModel] = set()
        self._retired: Counter[tuple[str, str]] = Counter()
        self._counting = threading.Lock()

    def follow(self, others: Callable[[], Sequence[Report]]) -> None:
        """Loads and unloads to match the disk. `others` gives the other workers' reports."""
        options, was_serving = self._options, self.serving is not None
        published = version_folders(options.directory, options.engine)
        held = version_folders(held_folder(options.directory, options.engine), options.engine)
        self._published.forget_all_but(published)
        self._held.forget_all_but(held)

        if newest := self._published.first_valid(published) or self.serving:
            self.newest = newest.version
        started = [other for other in others() if other.serving is not None]
        serving = self._to_serve(published, started)
        if serving is not None:
            if was_serving:  # A rollback must not wait for the loads below.
                self._offer(serving, published, held)
            older = {v: folder for v, folder in published.items() if v < serving.version}
            needed = {self.newest, serving.version, *(other.serving for other in started)}
            if previous := self._published.first_valid(older):
                needed.add(previous.version)
            self._published.unload_all_but(needed)
            self._follow_shadow(held)
            self._offer(serving, published, held)
        self._note_refusals(announce=was_serving)

    def usage(self) -> Counter[tuple[str, str]]:
        """`ServedModel.usage`, summed over every version that this worker has answered for."""
        with self._counting:
            total = self._retired.copy()
            for model in self._counted:
                total.update(model.usage())
        return total

    def score_counts(self) -> Counts:
        """The score histograms of the versions that are loaded now."""
        counts = []
        for version, model in self.models.items():
            counts += model.histogram.counts("score", str(version), "served")
        if shadow := self.shadow:
            counts += shadow.histogram.counts("score", str(shadow.version), "shadow")
        return counts

    def _to_serve(self, published: dict[int, Path], others: Sequence[Report]) -> ServedModel | None:
        """The newest version, once every worker has it or the present one has left the folder.

        So a version that any worker names in a reply can be asked for from any other.
        """
        if self.newest is None:
            return None
        version = self.newest
        if self.serving is not None and self.serving.version in published:
            all_have_it = all(other.newest == self.newest for other in others)
            version = self.newest if all_have_it else self.serving.version
        return self._published.models[version]

    def _offer(
        self, serving: ServedModel, published: dict[int, Path], held: dict[int, Path]
    ) -> None:
        """Makes the loaded versions that are still published available to requests."""
        loaded = self._published.models
        models = {version: loaded[version] for version in published if version in loaded}
        if serving.version not in held:  # With nothing to replace it, it outlasts its folder.
            models.setdefault(serving.version, serving)
        if self.serving is not None and self.serving.version != serving.version:
            _say(f"serving version {serving.version}")
        self.models = models
        self.serving = serving
        in_use = {serving, *models.values()}
        with self._counting:
            for model in self._counted - in_use:
                self._retired.update(model.usage())
            self._counted = in_use

    def _follow_shadow(self, held: dict[int, Path]) -> None:
        wanted = {v: folder for v, folder in held.items() if self._options.shadow in (v, "held")}
        self.shadow = self._held.first_valid(wanted)
        self._held.unload_all_but([self.shadow.version] if self.shadow else [])

    def _note_refusals(self, announce: bool) -> None:
        """Those at the start are printed by the supervisor, once for all workers."""
        refused = self._held.refused | self._published.refused
        for version, reason in refused.items():
            if announce and reason != self.refused.get(version):
                _say(f"version {version} is not served: {reason}")
        self.refused = refused


def _say(message: str) -> None:
    with suppress(OSError):
        print(f"worker {os.getpid()}: {message}", file=sys.stderr, flush=True)
