"""Runs Beam transforms on the runner that a job names, and gives their results."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import PositiveInt

from clickforest.pipeline.pickles import load, store
from clickforest.runtime import progress, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.settings import Settings
from clickforest.runtime.threads import cores

if TYPE_CHECKING:
    from apache_beam import PTransform

__all__ = ["BeamSettings", "Runner", "load", "store"]

Shared = TypeVar("Shared")
Work = TypeVar("Work")
Result = TypeVar("Result")


class BeamSettings(Settings):
    options: list[str] = []
    """Pipeline options for any runner, such as --runner=DataflowRunner. By default, local."""
    scratch: str | None = None
    """A folder, or a URL if workers are on other machines. By default, inside the run folder."""
    workers: PositiveInt | None = None
    """Local threads. By default, one per core."""


@dataclass(frozen=True)
class Runner:
    settings: BeamSettings
    scratch: str

    def __post_init__(self) -> None:
        from clickforest.pipeline.beam import launch

        options = tuple(self.settings.options)
        if options and not storage.is_remote(self.scratch) and launch.is_remote(options):
            raise UserError(
                f"the workers of {launch.runner_name(options).rpartition('.')[2]} cannot reach "
                "a scratch folder on this machine; set `beam.scratch` (for predict, --scratch) "
                "to a URL that they all can, such as s3://bucket/scratch"
            )

    @property
    def workers(self) -> int:
        return self.settings.workers or cores()

    def run(
        self, title: str, transform: "PTransform", shared: object, tasks: int, results: int = 0
    ) -> dict[Any, Any]:
        """One pipeline, from the numbers below `tasks` to the transform's (key, value) pairs.

        Each `Step` is given `shared`. The progress bar expects `results` pairs, or one per task.
        """
        from clickforest.pipeline.beam import launch
        from clickforest.pipeline.beam.context import FolderContext, InProcessContext

        if not tasks:
            return {}
        options = tuple(self.settings.options)
        is_local = launch.runner_name(options) == launch.LOCAL

        def attempt() -> dict[Any, Any]:
            folder = f"{self.scratch}/{uuid.uuid4().hex}"
            context = InProcessContext(folder) if is_local else FolderContext(folder)
            arguments = (options, self.workers, context, transform, tasks)
            with context.broadcasting(shared):
                with progress.polling(title, results or tasks, _steady(context.count_results)):
                    # Off the main thread, where Beam would bury a Ctrl-C in an error of its own.
                    ThreadPoolExecutor(1).submit(launch.run, *arguments).result()
                found = context.results()
            storage.remove_tree(folder)
            return found

        for _ in range(launch.RETRIES if is_local else 0):  # other runners retry a task
            try:
                return attempt()
            except OSError as error:
                if not storage.is_remote(str(error.filename)):
                    raise
                progress.say(f"Note: {error.filename}: {error.strerror}; trying again")
        return attempt()

    def map(
        self,
        title: str,
        function: Callable[[Shared, Work], Result],
        shared: Shared,
        tasks: Sequence[Work],
    ) -> list[Result]:
        """`function(shared, task)` for each task, in order."""
        from clickforest.pipeline.beam.steps import Step

        step = title >> Step(_call)
        results = self.run(title, step, (function, shared, tasks), len(tasks))
        return [results[number] for number in range(len(tasks))]


def _steady(count: Callable[[], int]) -> Callable[[], int]:
    """`count` for a progress bar: it never falls, and outlasts a network error."""
    most = 0

    def steady() -> int:
        nonlocal most
        with suppress(OSError, UserError):
            most = max(most, count())
        return most

    return steady


def _call(
    work: tuple[Callable[[Shared, Work], Result], Shared, Sequence[Work]], number: int
) -> Iterator[tuple[int, Result]]:
    function, shared, tasks = work
    yield number, function(shared, tasks[number])
