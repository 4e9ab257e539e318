"""A run's two scorers against stock LightGBM and each other, on one core.

python -m benchmarks.scorers DIR FILE
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import clickforest
from clickforest import scoring
from clickforest.cli.terminal import show
from clickforest.pipeline.encoding import feeds
from clickforest.runtime import imports

Contender = tuple[Callable[[Any], Any], Sequence[Any]]


def race(*contenders: Contender, seconds: float) -> list[float]:
    """Each one's median microseconds a call, over interleaved rounds on successive inputs."""
    times: list[list[float]] = [[] for _ in contenders]
    for call, inputs in contenders:
        call(inputs[-1])
    for _ in range(5):
        for (call, inputs), taken in zip(contenders, times, strict=True):
            end = time.perf_counter() + seconds / 5 / len(contenders)
            while (start := time.perf_counter()) < end:
                call(inputs[len(taken) % len(inputs)])
                taken.append(time.perf_counter() - start)
    return [float(np.median(taken)) * 1e6 for taken in times]


def bare_signature(network: Any, rows: list[Any]) -> Callable[[Any], Any]:
    """Runs the SavedModel on the rows as ready tensors, with none of our code around it."""
    tf, schema = imports.tensorflow(), network.schema
    columns = network.encoder.clean(network.encoder.raw_columns(rows))
    parts = feeds.packed(schema, {n: f.to_tensor(columns[n]) for n, f in schema.inputs.items()})
    batches = [
        {f"part{i}": tf.constant(part[start : start + 4096]) for i, part in enumerate(parts)}
        for start in range(0, len(rows), 4096)
    ]
    signature = (model := tf.saved_model.load(str(network.folder))).signatures["packed"]
    return lambda _, model=model: [signature(**batch) for batch in batches]


def on_one_core(description: str | None) -> argparse.Namespace:
    """Keeps the process to one core, and gives its arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path)
    parser.add_argument("file")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each comparison")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return parser.parse_args()


def main() -> None:
    given = on_one_core(__doc__)
    began = time.perf_counter()
    forest: Any = clickforest.load(given.directory)
    loaded = time.perf_counter() - began
    import lightgbm

    network = clickforest.load(given.directory, "savedmodel")
    rows = scoring.first_rows(forest, given.file, 100_000)
    rows = (rows * -(-100_000 // len(rows)))[:100_000]
    frame, some, x = pd.DataFrame(rows), rows[:10_000], forest.embed(rows[:10_000])
    booster = lightgbm.Booster(model_file=forest.folder / "model.txt")
    # As in a real request, the candidates bring the ids that histories refer to.
    names = sorted(forest.inputs, key=lambda name: forest.inputs[name] == "id")
    shared = names[: 2 * len(names) // 3]
    starts = range(0, 10_000, 500)
    contexts = [{name: rows[i][name] for name in shared} for i in starts]
    own = [
        [{k: v for k, v in row.items() if k not in shared} for row in rows[i : i + 500]]
        for i in starts
    ]
    whole = [[context | row for row in part] for context, part in zip(contexts, own, strict=True)]

    def predict(matrix: np.ndarray) -> np.ndarray:
        return booster.predict(matrix, num_threads=1)

    def rank(pair: tuple[Any, Any]) -> np.ndarray:
        return forest.rank(*pair)

    ones, hundreds = np.split(x, len(x)), np.split(x, len(x) // 100)
    races: dict[str, tuple[Contender, Contender]] = {
        "trees, 1 row / Booster.predict": ((forest.trees.predict, ones), (predict, ones)),
        "trees, 100 rows / Booster.predict": (
            (forest.trees.predict, hundreds),
            (predict, hundreds),
        ),
        "score(dict) / Booster.predict on ready vectors": ((forest.score, some), (predict, ones)),
        "score(dict) / SavedModel": ((forest.score, some), (network.score, some)),
        "the same / its bare signature": (
            (forest.score, some),
            (bare_signature(network, some[:1]), [None]),
        ),
        "score_many, 100,000-row DataFrame / SavedModel": (
            (forest.score_many, [frame]),
            (network.score_many, [frame]),
        ),
        "the same / its bare signature, in batches": (
            (forest.score_many, [frame]),
            (bare_signature(network, rows), [None]),
        ),
        "rank, 500 dicts / score_many": (
            (rank, list(zip(contexts, own, strict=True))),
            (forest.score_many, whole),
        ),
        "rank, 500-row DataFrame / score_many": (
            (rank, list(zip(contexts, map(pd.DataFrame, own), strict=True))),
            (forest.score_many, list(map(pd.DataFrame, whole))),
        ),
    }
    lines = []
    for name, contenders in races.items():
        ours, theirs = race(*contenders, seconds=given.seconds)
        lines.append([name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}x"])
    title = (
        f"{forest.trees.count} trees, {forest.trees.columns} columns, "
        f"{forest.schema.rows:,} table rows; the forest loaded in {loaded:.2f} s"
    )
    show(["ours / against", "ours, µs", "against, µs", "ratio"], lines, title)


if __name__ == "__main__":
    main()
