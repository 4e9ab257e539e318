"""What one pipeline's workers share with the driver: a broadcast value, errors and results.

Beam has no way to give a PCollection back to the driver, and Dask's runner computes a side input
anew for every bundle. So these go through the pipeline's folder.
"""

import functools
import glob
import os
import threading
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from clickforest.pipeline import pickles
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import in_threads

Place = tuple[int, int]
"""A step's number in its pipeline, and an element's number."""

_READERS = 8
_load_once = functools.lru_cache(maxsize=1)(pickles.load)
_loading = threading.Lock()
_in_process: dict[str, Any] = {}
"""The broadcast values of the pipelines that are running in this process, by folder."""


@dataclass(frozen=True)
class Context:
    folder: str
    in_process: bool
    """Whether the workers are threads of the driver."""

    @contextmanager
    def broadcasting(self, value: object) -> Iterator[None]:
        if self.in_process:
            _in_process[self.folder] = value
        else:
            pickles.store(f"{self.folder}/shared", value)
        try:
            yield
        finally:
            _in_process.pop(self.folder, None)

    def shared(self) -> Any:
        """The broadcast value. Each worker process loads it once."""
        if self.in_process:
            return _in_process[self.folder]
        with _loading:
            return _load_once(f"{self.folder}/shared")

    @property
    def is_abandoned(self) -> bool:
        """Whether the driver has left this worker thread behind, as it does on Ctrl-C."""
        return self.in_process and self.folder not in _in_process

    def fail(self, place: Place, error: UserError) -> None:
        pickles.store(self._error_path(place), error)

    def failures(self) -> list[Place]:
        names = [os.path.basename(path).split(".") for path in self._files("error")]
        return [(int(step), int(number)) for step, number, _ in names]

    def raise_first_failure(self) -> None:
        if failures := self.failures():
            raise pickles.load(self._error_path(min(failures)))

    def add_results(self, results: dict[Hashable, Any]) -> None:
        pickles.store(f"{self.folder}/result/{len(results)}.{uuid.uuid4().hex}.result", results)

    def count_results(self) -> int:
        return sum(int(os.path.basename(path).split(".")[0]) for path in self._files("result"))

    def results(self) -> dict[Any, Any]:
        """By key, so that those of a bundle that ran twice count once."""
        parts = in_threads(pickles.load, self._files("result"), _READERS)
        return {key: value for part in parts for key, value in part.items()}

    def _error_path(self, place: Place) -> str:
        return f"{self.folder}/error/{place[0]}.{place[1]}.error"

    def _files(self, kind: str) -> list[str]:
        folder = self.folder if storage.is_remote(self.folder) else glob.escape(self.folder)
        return storage.match(f"{folder}/{kind}/*.{kind}")
