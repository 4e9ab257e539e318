"""Runs independent tasks as a Beam pipeline.

Each stage is `Create | Map`, and tasks pass their results through files. That is all that every
runner supports, keeps data out of the local runner's memory, and makes a retried task harmless.
"""

import functools
import glob
import os
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import PositiveInt

from clickforest.runtime import imports, progress, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.settings import Settings
from clickforest.runtime.threads import cores, in_threads

Shared = TypeVar("Shared")
Work = TypeVar("Work")
Result = TypeVar("Result")


class BeamSettings(Settings):
    options: list[str] = []
    """Pipeline options for any runner, such as --runner=DataflowRunner. By default, local."""
    scratch: str | None = None
    """A folder or URL that all workers can reach. By default, inside the run folder."""
    workers: PositiveInt | None = None
    """Local threads. By default, one per core."""


def is_small(paths: Sequence[str]) -> bool:
    """Whether plain threads get through these files in about the second that Beam adds."""
    if any(map(storage.is_remote, paths)):
        return False
    packed = sum(os.path.getsize(path) for path in paths if path.endswith((".gz", ".parquet")))
    return 3 * packed + sum(map(os.path.getsize, paths)) < 128 << 20


def load(path: str) -> Any:
    with storage.open_file(path) as file:
        return pickle.loads(file.read())


def store(path: str, value: object) -> None:
    with storage.create(path) as file:
        file.write(pickle.dumps(value, protocol=5))


_load_shared = functools.lru_cache(maxsize=1)(load)
_loading = threading.Lock()
_interrupted: set[str] = set()
"""Scratch folders that are being removed under the tasks that still run in this process."""


def _numbers(folder: str, outcome: str) -> list[int]:
    pattern = f"{folder if storage.is_remote(folder) else glob.escape(folder)}/{outcome}/*.result"
    return [int(os.path.basename(path).partition(".")[0]) for path in storage.match(pattern)]


def _work(numbered: tuple[int, object], folder: str) -> None:
    try:
        _store_result(numbered, folder)
    except Exception:
        if folder not in _interrupted:
            raise


def _store_result(numbered: tuple[int, object], folder: str) -> None:
    """A user's mistake is a result: raised here, the runner would retry it and bury its message."""
    number, task = numbered
    if any(failed < number for failed in _numbers(folder, "failed")):
        return
    with _loading:
        function, shared = _load_shared(f"{folder}/shared")
    try:
        store(f"{folder}/done/{number}.result", function(shared, task))
    except (UserError, OSError) as error:
        if storage.is_remote(folder) and isinstance(error, OSError):
            raise
        store(f"{folder}/failed/{number}.result", error)


@dataclass(frozen=True)
class Runner:
    settings: BeamSettings
    scratch: str
    inline: bool = False
    """Plain threads, where starting Beam would take longer than the work and no runner is named."""

    @property
    def workers(self) -> int:
        return self.settings.workers or cores()

    def map(
        self,
        title: str,
        function: Callable[[Shared, Work], Result],
        shared: Shared,
        tasks: Sequence[Work],
    ) -> list[Result]:
        """`function(shared, task)` for each task, in order."""
        if not self.settings.options and (self.inline or len(tasks) <= 1):
            with progress.stage(title, len(tasks)) as advance:
                results = []
                for result in in_threads(functools.partial(function, shared), tasks, self.workers):
                    results.append(result)
                    advance(1)
                return results
        folder = f"{self.scratch}/{uuid.uuid4().hex}"
        store(f"{folder}/shared", (function, shared))
        with progress.polling(title, len(tasks), lambda: len(_numbers(folder, "done"))):
            if tasks:
                try:
                    # Off the main thread, where Beam would bury a Ctrl-C in an error of its own.
                    ThreadPoolExecutor(1).submit(self._run, folder, tasks).result()
                except KeyboardInterrupt:
                    _interrupted.add(folder)
                    raise
        _load_shared.cache_clear()
        if failed := _numbers(folder, "failed"):
            raise load(f"{folder}/failed/{min(failed)}.result")
        return [load(f"{folder}/done/{number}.result") for number in range(len(tasks))]

    def _run(self, folder: str, tasks: Sequence[object]) -> None:
        beam = imports.beam()
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

        workers = min(self.workers, len(tasks))
        # Arrow and Numba release the GIL, so threads do as well as processes and start at once.
        # `in_memory` gives each worker a thread; the other modes open ports on all interfaces.
        local = [f"--direct_num_workers={workers}", "--direct_running_mode=in_memory"]
        options = PipelineOptions([*local, "--dask_partition_size=1", *self.settings.options])
        # DirectRunner would download Prism.
        name = options.view_as(StandardOptions).runner or "DirectRunner"
        if name.lower().removesuffix("runner") == "direct":
            name = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
        elif name.lower().removesuffix("runner") == "dask":
            name = "apache_beam.runners.dask.dask_runner.DaskRunner"
        try:
            pipeline = beam.Pipeline(name, options)
        except ValueError as error:
            raise UserError(f"Beam refuses its options: {str(error)[:500]}") from None
        _ = pipeline | beam.Create(list(enumerate(tasks))) | beam.Map(_work, folder)
        result = pipeline.run()
        with getattr(result, "client", None) or nullcontext():  # Dask's runner leaves it open
            result.wait_until_finish()
