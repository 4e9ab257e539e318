"""A run's two scorers against stock LightGBM, stock Keras and each other, on one core.

python -m benchmarks.scorers DIR FILE
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import clickforest
from clickforest import scoring
from clickforest.cli.terminal import show
from clickforest.pipeline import feeds, quiet
from clickforest.pipeline.lexicon import RESERVED

Contender = tuple[Callable[[Any], Any], Sequence[Any]]


def race(ours: Contender, theirs: Contender, seconds: float) -> list[float]:
    """Each one's median microseconds a call, over interleaved rounds on successive inputs."""
    times: list[list[float]] = [[], []]
    for _ in range(5):
        for (call, inputs), taken in zip((ours, theirs), times, strict=True):
            call(inputs[-1])
            end = time.perf_counter() + seconds / 10
            while (start := time.perf_counter()) < end:
                call(inputs[len(taken) % len(inputs)])
                taken.append(time.perf_counter() - start)
    return [float(np.median(taken)) * 1e6 for taken in times]


def stock_keras(directory: Path) -> Any:
    """The run's network as Keras's guides would export it: a lookup and an embedding per field."""
    import keras
    import tensorflow as tf
    from keras import layers, ops

    network = clickforest.networks(directory)[0]
    schema, table, inputs, found, values = network.schema, network.table.numpy(), {}, [], []
    names = feeds.input_names(schema)
    for field in schema.singles:
        (first, size, _), feature = schema.block(field.name), field.feature
        kind = "float32" if feature.kind == "numeric" else "string"
        x = inputs[names[field.name]] = keras.Input((), dtype=kind, name=names[field.name])
        rows = np.arange(first, first + size)
        if feature.kind == "numeric":
            median, spread, mean, deviation = feature.scaling
            ids = ops.where(ops.isnan(x), 0, layers.Discretization(feature.edges)(x) + RESERVED)
            scaled = (
                ops.sign(x - median) * ops.log1p(ops.abs(x - median) / spread) - mean
            ) / deviation
            values.append(ops.where(ops.isnan(x), 0.0, ops.clip(scaled, -6, 6)))
        else:
            ids = layers.StringLookup(
                vocabulary=schema.tokens(field.name).to_pylist(), mask_token=""
            )(x)
        found.append(layers.Embedding(*table[rows].shape, weights=[table[rows]])(ids))
    stacked, split = ops.stack(found, 1), network.weight_columns
    given = {"weights": stacked[:, :, :split], "vectors": stacked[:, :, split:]}
    given |= {"values": ops.stack(values, 1)} if values else {}
    logit = network.head({name: given[name] for name in network.takes})[:, 0] + network.shift
    with tempfile.TemporaryDirectory() as folder:
        keras.Model(inputs, logit).export(folder, verbose=False)
        return tf.saved_model.load(folder)


def against_keras(
    directory: Path, scorer: Any, rows: list[Any]
) -> dict[str, tuple[Contender, Contender]]:
    tf, schema = quiet.tensorflow(), scorer.schema
    if schema.rows > 1_000_000 or any(
        f.kind not in ("categorical", "numeric") or getattr(f, "hash_buckets", 0)
        for f in schema.features.values()
    ):
        return {}
    stock, races = stock_keras(directory), {}
    columns = scorer.encoder.clean(scorer.encoder.raw_columns(rows))
    arrays = {
        name: feeds.feed(schema.inputs[c], columns[c])
        for c, name in feeds.input_names(schema).items()
    }
    ours, theirs = (model.signatures["serving_default"] for model in (scorer._model, stock))
    for size in (100, 1):
        parts = [{k: v[i : i + size] for k, v in arrays.items()} for i in range(0, 40 * size, size)]
        named = [{k: tf.constant(v) for k, v in part.items()} for part in parts]
        if size > 1:
            score = ours(**named[0])["score"].numpy()
            logits = next(iter(theirs(**named[0]).values()))
            assert np.corrcoef(np.log(score / (1 - score)), logits)[0, 1] > 0.9999
        by_column = [dict(zip(schema.inputs, part.values(), strict=True)) for part in parts]
        packed = [
            {
                f"part{i}": tf.constant(scorer._joined(group, part))
                for i, group in enumerate(scorer._groups)
            }
            for part in by_column
        ]
        keras_call = (lambda x, stock=stock: theirs(**x), named)
        races[f"SavedModel, {size} rows / stock Keras"] = ((lambda x: ours(**x), named), keras_call)
        races[f"SavedModel `packed`, {size} rows / stock Keras"] = (
            (lambda x: scorer._signature(**x), packed),
            keras_call,
        )
    return races


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("file")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each comparison")
    given = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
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
        "score_many, 100,000-row DataFrame / SavedModel": (
            (forest.score_many, [frame]),
            (network.score_many, [frame]),
        ),
        "rank, 500 dicts / score_many": (
            (rank, list(zip(contexts, own, strict=True))),
            (forest.score_many, whole),
        ),
        "rank, 500-row DataFrame / score_many": (
            (rank, list(zip(contexts, map(pd.DataFrame, own), strict=True))),
            (forest.score_many, list(map(pd.DataFrame, whole))),
        ),
        **against_keras(given.directory, network, some),
    }
    lines = []
    for name, contenders in races.items():
        ours, theirs = race(*contenders, given.seconds)
        lines.append([name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}x"])
    title = (
        f"{forest.trees.count} trees, {forest.trees.columns} columns, "
        f"{forest.schema.rows:,} table rows; the forest loaded in {loaded:.2f} s"
    )
    show(["ours / against", "ours, µs", "against, µs", "ratio"], lines, title)


if __name__ == "__main__":
    main()
