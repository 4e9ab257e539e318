"""What one pipeline's workers share with the driver: a broadcast value, errors and results.

Beam has no way to give a PCollection back to the driver, and Dask's runner computes a side input
anew for every bundle. So these go through memory on the local runner, and else through files.
"""

import functools
import glob
import os
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from clickforest.pipeline import pickles
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import in_threads

Place = tuple[int, int]
"""A step's number in its pipeline, and an element's number."""
FIRST: Place = (-1, 0)
"""A failure here stops every step."""


@dataclass(frozen=True)
class Context(ABC):
    folder: str
    """For the pipeline's own files."""

    @abstractmethod
    def broadcasting(self, value: object) -> AbstractContextManager[None]:
        """The driver stays inside until it has the results."""

    @abstractmethod
    def shared(self) -> Any:
        """The broadcast value."""

    @abstractmethod
    def guard(self, place: Place = FIRST) -> AbstractContextManager[None]:
        """Keeps an error for the driver, unless the runner may mend it by a retry."""

    @abstractmethod
    def has_failed_before(self, place: Place) -> bool: ...

    @abstractmethod
    def add_results(self, results: dict[Hashable, Any]) -> None:
        """By key, so that those of a bundle that ran twice count once."""

    @abstractmethod
    def count_results(self) -> int: ...

    @abstractmethod
    def results(self) -> dict[Any, Any]:
        """Raises the error of the earliest place, if there is one."""


@dataclass
class _State:
    shared: Any
    errors: dict[Place, Exception] = field(default_factory=dict)
    results: dict[Hashable, Any] = field(default_factory=dict)


_running: dict[str, _State] = {}
"""By folder, since even the local runner pickles a DoFn's context."""


class InProcessContext(Context):
    """For workers that are threads of the driver.

    It keeps every error, since the local runner retries nothing and turns an OSError into a
    RuntimeError.
    """

    @contextmanager
    def broadcasting(self, value: object) -> Iterator[None]:
        _running[self.folder] = _State(value)
        try:
            yield
        finally:
            del _running[self.folder]

    @property
    def _state(self) -> _State:
        """To a thread that outlives a Ctrl-C, the pipeline has failed."""
        return _running.get(self.folder) or _State(None, {FIRST: InterruptedError()})

    def shared(self) -> Any:
        return self._state.shared

    @contextmanager
    def guard(self, place: Place = FIRST) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._state.errors.setdefault(place, error)

    def has_failed_before(self, place: Place) -> bool:
        return any(failure < place for failure in list(self._state.errors))

    def add_results(self, results: dict[Hashable, Any]) -> None:
        self._state.results.update(results)

    def count_results(self) -> int:
        return len(self._state.results)

    def results(self) -> dict[Any, Any]:
        if errors := self._state.errors:
            raise errors[min(errors)]
        return self._state.results


_READERS = 8
_load_once = functools.lru_cache(maxsize=1)(pickles.load)
_loading = threading.Lock()


class FolderContext(Context):
    """For workers in other processes.

    It keeps only a UserError, which the runner would retry in vain and then bury in its own.
    """

    @contextmanager
    def broadcasting(self, value: object) -> Iterator[None]:
        pickles.store(f"{self.folder}/shared", value)
        yield

    def shared(self) -> Any:
        with _loading:
            return _load_once(f"{self.folder}/shared")

    @contextmanager
    def guard(self, place: Place = FIRST) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            pickles.store(self._error_path(place), error)

    def has_failed_before(self, place: Place) -> bool:
        return any(failure < place for failure in self._failures())

    def add_results(self, results: dict[Hashable, Any]) -> None:
        pickles.store(f"{self.folder}/result/{len(results)}.{uuid.uuid4().hex}.result", results)

    def count_results(self) -> int:
        return sum(int(os.path.basename(path).split(".")[0]) for path in self._files("result"))

    def results(self) -> dict[Any, Any]:
        if failures := self._failures():
            raise pickles.load(self._error_path(min(failures)))
        parts = in_threads(pickles.load, self._files("result"), _READERS)
        return {key: value for part in parts for key, value in part.items()}

    def _failures(self) -> list[Place]:
        names = [os.path.basename(path).split(".") for path in self._files("error")]
        return [(int(step), int(number)) for step, number, _ in names]

    def _error_path(self, place: Place) -> str:
        return f"{self.folder}/error/{place[0]}.{place[1]}.error"

    def _files(self, kind: str) -> list[str]:
        folder = self.folder if storage.is_remote(self.folder) else glob.escape(self.folder)
        return storage.match(f"{folder}/{kind}/*.{kind}")
