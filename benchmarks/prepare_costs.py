"""What each pipeline of `prepare` costs: CPU time, and files and bytes read and written.

By default on a log of 13 counts and 26 long-tailed ids. docs/scaling.md scales these figures up.
"""

import argparse
import io
import os
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from unittest import mock

import clickforest
from benchmarks import logs
from benchmarks.commands import show
from benchmarks.environments import WORK
from clickforest.pipeline.prepare import fit
from clickforest.pipeline.runner import Runner
from clickforest.runtime import storage

DRIVER = "The driver"


def measured(job: Any, folder: Path) -> dict[str, Counter[str]]:
    """By pipeline."""
    events: list[tuple[str, str, float]] = []
    stage = DRIVER
    run, create, statistics = Runner.run, storage.create, fit.statistics

    def note(name: str, amount: float) -> None:
        events.append((stage, name, amount))

    class CountedFile(io.FileIO):
        def __init__(self, path: str) -> None:
            super().__init__(path)
            note("files opened", 1)

        def read(self, size: int | None = -1) -> bytes:
            data = super().read(size)
            note("reads", 1)
            note("MB read", len(data) / 1e6)
            return data

    @contextmanager
    def counted_create(path: str) -> Iterator[BinaryIO]:
        with create(path) as file:
            yield file
        note("files written", 1)
        note("MB written", os.path.getsize(path) / 1e6)

    def timed_run(runner: Runner, title: str, *arguments: Any) -> Any:
        nonlocal stage
        stage, began = title, time.process_time()
        results = run(runner, title, *arguments)
        seconds = time.process_time() - began
        note("CPU seconds", seconds)
        stage = DRIVER
        note("CPU seconds", -seconds)
        return results

    def counted_statistics(plan: Any, sizes: dict[str, int], refit: bool) -> list[fit.Statistic]:
        found = statistics(plan, sizes, refit)
        note("pieces", len(plan.spills))
        note("rows", sum(spill.rows for spill in plan.spills))
        note("tokens to count", sum(sizes[name] for s in found if s.limits for name in s.sources))
        return found

    began = time.process_time()
    with (
        mock.patch.object(storage, "open_file", CountedFile),
        mock.patch.object(storage, "create", counted_create),
        mock.patch.object(Runner, "run", timed_run),
        mock.patch.object(fit, "statistics", counted_statistics),
    ):
        clickforest.prepare(job, folder)
    note("CPU seconds", time.process_time() - began)
    costs: dict[str, Counter[str]] = defaultdict(Counter)
    for title, name, amount in events:
        costs[title][name] += amount
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--job", type=Path, help="a job file with local data, in place of that log")
    options = parser.parse_args()
    job = options.job or logs.wide_job(logs.wide(options.rows))
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        clickforest.prepare(logs.wide_job(logs.wide(1000)), Path(folder, "warm-up"))
        for title, costs in measured(job, Path(folder, "run")).items():
            show(title, costs, ",.1f")


if __name__ == "__main__":
    main()
