"""Checks every model on this machine's GPUs against its CPU, and gives rows a second on both.

float32, default  the largest relative gap to the CPU's float32 losses over the first steps, in
                  float32 and in the GPU's default precision
scores            the largest gap between the GPU's and the CPU's scores of one SavedModel; one is
                  trained on each side, and the other side must load it
images            `deepctr` with a CNN
large_table       writes and reads the last rows of a table of over 2^31 numbers (9 GB)

The exit status is 1 if a check fails. `--no-gpu` compares the CPU with itself.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import clickforest
from benchmarks import logs
from benchmarks.commands import keep, parser_for
from benchmarks.environments import WORK
from benchmarks.training import rate, stepping, unchecked_loop
from benchmarks.zoo import SMALL, job_for
from clickforest.cli.terminal import show
from clickforest.models.registry import models, parse_model
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import imports
from clickforest.serving.samples import sample_rows

LIMITS = {"float32": 2e-3, "default": 3e-2, "scores": 1e-4}
SPEEDS = ("GPU rows/s", "CPU rows/s")
MOST_IMAGE_ROWS = 50_000


def hide_gpus() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def has_gpu() -> bool:
    """Also says which devices train, or why no GPU does."""
    tf = imports.tensorflow()
    from clickforest.models.training import devices

    devices.announce(devices.strategy())
    return bool(tf.config.list_logical_devices("GPU"))


def job_of(part: str, rows: int) -> tuple[str, dict[str, Any]]:
    if part != "images":
        return job_for(part, rows)
    log = WORK / "logs" / f"images-{rows}" / "log.csv"
    if not log.exists():
        log.parent.mkdir(parents=True, exist_ok=True)
        clickforest.simulate(log, min(rows, MOST_IMAGE_ROWS), kind="images")
    job = {"data": {"train": str(log)}, "label": logs.LABEL, "features": {"picture": "image"}}
    return "images", job | {"model": "deepctr"}


def first_losses(name: str, folder: Path, steps: int, **train: Any) -> np.ndarray:
    """Without dropout, whose choices depend on the number of replicas."""
    plain = {"dropout": 0} if "dropout" in models()[name].options.model_fields else {}
    loop = unchecked_loop(parse_model({"name": name, **plain}), Records(folder), **train)
    batches = loop.feeder.prefetch(loop.stream, 0)
    return np.array([float(loop.stepper(next(batches))) for _ in range(steps)])


def rows_a_second(name: str, folder: Path, options: argparse.Namespace) -> float:
    loop = unchecked_loop(parse_model(name), Records(folder), batch_size=options.batch_size)
    measure = rate(stepping(loop), options.seconds, loop.stepper.batch_size)
    return statistics.median(measure() for _ in range(options.rounds))


def scores(run: Path) -> np.ndarray:
    """Loading also checks the scores that were stored with the version."""
    scorer = clickforest.load(run, "savedmodel")
    return scorer.score_many(sample_rows(scorer.schema))


def large_table_holds(numbers: int, width: int = 35) -> bool:
    imports.tensorflow()
    from clickforest.models.training import variables

    rows = numbers // width + 1000
    table, last = variables.zeros(rows, width), slice(rows - 100, rows)
    values = np.random.default_rng(0).random((100, width), np.float32)
    variables.write_rows(table, last, values)
    return np.array_equal(variables.read_rows(table, last), values)


def compare(
    part: str, gpu: ProcessPoolExecutor, cpu: ProcessPoolExecutor, options: argparse.Namespace
) -> dict[str, float]:
    log, job = job_of(part, options.rows)
    folder = clickforest.prepare(job, WORK / "zoo" / f"{log}-{options.rows}").folder
    name, found = job["model"], {}

    def losses(side: ProcessPoolExecutor, **train: Any) -> np.ndarray:
        return side.submit(first_losses, name, folder, options.steps, **train).result()

    size = {"batch_size": 840}  # any number of GPUs up to eight divides it
    expected = losses(cpu, mixed_precision=False, **size)
    found["float32"] = np.abs(losses(gpu, mixed_precision=False, **size) / expected - 1).max()
    found["default"] = np.abs(losses(gpu, **size) / expected - 1).max()
    small, gaps = job_of(part, SMALL)[1] | {"train": {"epochs": 2, "search": False}}, []
    for maker in (gpu, cpu):
        with tempfile.TemporaryDirectory() as run:
            maker.submit(clickforest.train, small, run).result()
            ours, theirs = (side.submit(scores, Path(run)).result() for side in (gpu, cpu))
            gaps.append(np.abs(ours - theirs).max())
    found["scores"] = np.max(gaps)
    for title, side in zip(SPEEDS, (gpu, cpu), strict=True):
        found[title] = side.submit(rows_a_second, name, folder, options).result()
    return {title: float(value) for title, value in found.items()}


def main() -> None:
    parser = parser_for(__doc__, [*models(), "images", "large_table"], rounds=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=10, help="whose losses are compared")
    parser.add_argument("--seconds", type=float, default=1.0, help="of training in a round")
    parser.add_argument("--batch-size", type=int, default=4096, help="for rows a second")
    parser.add_argument("--table-numbers", type=int, default=2**31)
    parser.add_argument("--no-gpu", action="store_true")
    options = parser.parse_args()
    parts = [part for part in options.only if part != "large_table"]
    if options.build_only:
        for part in parts:
            job_of(part, options.rows)
        return
    # Devices are fixed when TensorFlow starts, so each side has a process.
    spawn, results, failures = multiprocessing.get_context("spawn"), {}, []
    with (
        ProcessPoolExecutor(1, spawn, hide_gpus if options.no_gpu else None) as gpu,
        ProcessPoolExecutor(1, spawn, hide_gpus) as cpu,
    ):
        if not (gpu.submit(has_gpu).result() or options.no_gpu):
            sys.exit("TensorFlow has no GPU here; `--no-gpu` compares the CPU with itself")
        for part in options.only:
            try:
                if part in parts:
                    found = results[part] = compare(part, gpu, cpu, options)
                    beyond = [key for key, limit in LIMITS.items() if not found[key] <= limit]
                    failures += [f"{part}: {key} is beyond {LIMITS[key]}" for key in beyond]
                elif not gpu.submit(large_table_holds, options.table_numbers).result():
                    failures.append(f"{part}: its last rows are not as they were written")
            except Exception as error:  # one model's failure must not hide the others' results
                failures.append(f"{part}: {type(error).__name__}: {error}")
            keep(results, options.json)
    rows = [
        [part, *(f"{found[k]:.0e}" for k in LIMITS), *(f"{found[k]:,.0f}" for k in SPEEDS)]
        for part, found in results.items()
    ]
    title = "The CPU against itself" if options.no_gpu else "The GPU against the CPU"
    show(["model", *LIMITS, *SPEEDS], rows, title)
    if failures:
        sys.exit("\n".join(failures))
    print("All checks passed")


if __name__ == "__main__":
    main()
