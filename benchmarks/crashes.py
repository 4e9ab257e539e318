"""Kills runs at random moments, and checks that nothing is lost.

    python -m benchmarks.crashes [--rounds 10] [--small-disk FOLDER]

Each round takes a folder with a good version, starts the next day's run in it, and kills it again
and again, later each time, until it finishes. After each kill, both engines must load and give
the old or the new scores. At the end they must give those of a run that was never killed. With
--small-disk, an empty folder on a file system of about 20 MB, each round also fills that disk.
"""

import argparse
import collections
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import clickforest
from clickforest.runtime import imports
from clickforest.serving import loading
from clickforest.serving.manifest import VersionManifest

ROW = {"user": "u1", "item": "i2", "price": 9.5}
# Children start from a process that has already imported the libraries, which saves seconds each.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["clickforest.stages.api", "keras", "lightgbm"])


def job_of(log: Path) -> dict[str, Any]:
    return {
        "data": {"train": log},
        "label": "click",
        "features": {"user": "categorical", "item": "categorical", "price": "numeric"},
        "model": {"name": "deepfm", "width": 4, "hidden": [8], "dropout": 0.1},
        "train": {"epochs": 4, "search": False, "checkpoint_seconds": 0},
        "forest": {"trees": 25},
    }


def _run(log: Path, folder: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    imports.tensorflow()
    try:
        clickforest.run(job_of(log), folder)
    except (clickforest.UserError, OSError):  # which the command prints as one line
        os._exit(3)


def run(log: Path, folder: Path, seconds: float | None = None) -> int | None:
    """The exit status, or None if it was killed."""
    process = PROCESSES.Process(target=_run, args=(log, folder))
    process.start()
    process.join(seconds)
    if (status := process.exitcode) is None:
        process.kill()
        process.join()
    return status


def served(folder: Path) -> np.ndarray:
    """The forest's score, and the SavedModel's stored scores once its files prove whole."""
    stored = VersionManifest.read(loading.find(folder, "savedmodel"))
    return np.array([clickforest.load(folder).score(ROW), sum(stored.samples.scores)])


def stage_of(folder: Path) -> str:
    drafts = [path.relative_to(folder).parts[0] for path in folder.rglob(".*.draft")]
    return drafts[0].strip(".").removesuffix(".draft") if drafts else "between writes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--small-disk", type=Path)
    given, chance = parser.parse_args(), random.Random(0)
    kills: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        work, full_disks = Path(scratch), 0
        first, second = (clickforest.simulate(work / f"{day}.csv", 20_000, day) for day in (1, 2))
        assert run(first, work / "old") == 0
        began = time.monotonic()
        assert run(second, shutil.copytree(work / "old", work / "new")) == 0
        whole, old, new = time.monotonic() - began, served(work / "old"), served(work / "new")
        growth = sum(
            p.stat().st_size * s
            for n, s in (("new", 1), ("old", -1))
            for p in (work / n).rglob("*")
        )

        def check(folder: Path) -> None:
            assert ((served(folder) == old) | (served(folder) == new)).all()

        for _ in range(given.rounds):
            folder = shutil.copytree(work / "old", (given.small_disk or work) / "run")
            if given.small_disk:
                room = shutil.disk_usage(folder).free - int(chance.uniform(0, 1.2) * growth)
                (filler := given.small_disk / "filler").write_bytes(bytes(room))
                status = run(second, folder)
                assert status in (0, 3), "a full disk must end in one message"
                full_disks += status == 3
                check(folder)
                filler.unlink()
            limit = whole / 8
            while (status := run(second, folder, chance.uniform(0, limit))) is None:
                kills[stage_of(folder)] += 1
                check(folder)
                limit *= 1.25
            assert status == 0 and (served(folder) == new).all()
            shutil.rmtree(folder)
    print(f"Survived {kills.total()} kills {dict(kills)} and {full_disks} full disks")


if __name__ == "__main__":
    main()
