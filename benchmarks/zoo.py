"""Every model on its defaults: a whole `train` on 1,000 rows, and its pace on a large log.

The limit is the pace at which this machine's float32 matrix products would do the model's dense
layers alone: six operations a weight and row. `din` has the log with histories, and `mf` two ids.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import clickforest
from benchmarks import logs
from benchmarks.commands import keep, parser_for
from benchmarks.environments import WORK
from benchmarks.training import rate, stepping, unchecked_loop
from clickforest.cli.terminal import show
from clickforest.models.registry import models, parse_model
from clickforest.runtime import imports

SMALL = 1_000


def job_for(name: str, rows: int) -> tuple[str, dict[str, Any]]:
    if name in ("din", "dien", "bst"):
        return "shop", logs.shop_job(rows) | {"model": name}
    job = logs.wide_job(logs.wide(rows)) | {"model": name}
    if name == "mf":
        return "pair", job | {"features": dict.fromkeys(logs.IDS[:2], "categorical")}
    return "wide", job


def products_a_second() -> float:
    tf = imports.tensorflow()
    a, b = tf.ones([4096, 640]), tf.ones([640, 256])
    return (
        2 * 4096 * 640 * 256 / statistics.median(timeit.repeat(lambda: a @ b, number=1, repeat=30))
    )


def measure(name: str, options: argparse.Namespace, operations: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        job, began = job_for(name, SMALL)[1], time.perf_counter()
        clickforest.train(job, Path(folder))
        small = time.perf_counter() - began
    log, job = job_for(name, options.rows)
    records = clickforest.prepare(job, WORK / "zoo" / f"{log}-{options.rows}")
    loop = unchecked_loop(parse_model(name), records)
    training = rate(stepping(loop), options.seconds, loop.stepper.batch_size)
    some = loop.valid.encoded.take(slice(20_480))
    scoring = timeit.repeat(lambda: loop.predict(some), number=1, repeat=options.rounds + 1)
    weights = sum(w.shape.num_elements() for w in loop.stepper.weights if len(w.shape) > 1)
    return {
        "seconds on 1,000 rows": small,
        "rows trained a second": statistics.median(training() for _ in range(options.rounds)),
        "the limit": operations / 6 / weights if weights > 10_000 else float("nan"),
        "rows validated a second": len(some.ids) / statistics.median(scoring[1:]),
    }


def main() -> None:
    parser = parser_for(__doc__, list(models()), rounds=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="of training in a round")
    options = parser.parse_args()
    operations = products_a_second()
    results = {name: measure(name, options, operations) for name in options.only}
    rows = [
        [name, *(f"{x:,.1f}" if x < 100 else f"{x:,.0f}" for x in found.values())]
        for name, found in results.items()
    ]
    show(["model", *results[options.only[0]]], rows, f"{operations / 1e9:.0f} GFLOPS")
    keep(results, options.json)


if __name__ == "__main__":
    main()
