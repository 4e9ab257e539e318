"""Seeded logs of different shapes, each of which favours another kind of model.

Columns named `id…` are ids and those named `x…` numbers. `truth` is the label's true mean.
"""

import itertools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.environments import WORK

SPLITS = ("train", "valid", "test")


class Signal(NamedTuple):
    ids: list[np.ndarray]
    numbers: list[np.ndarray]
    logit: np.ndarray
    """In regression, the target before noise."""


def _ids(random: Generator, rows: int, sizes: list[int], skew: float = 0.8) -> list[np.ndarray]:
    """A column for each vocabulary size, with Zipf-like counts."""
    columns = []
    for size in sizes:
        share = np.arange(1, size + 1) ** -skew
        columns.append(random.choice(size, rows, p=share / share.sum()))
    return columns


def _additive(random: Generator, ids: list[np.ndarray], deviation: float) -> np.ndarray:
    """The sum of one random weight per id, centred."""
    total = np.sum([random.normal(0, deviation, c.max() + 1)[c] for c in ids], axis=0)
    return total - total.mean()


def _low_rank(random: Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of two ids' random vectors of width 4, with a variance of 1."""
    a, b = (random.normal(size=(column.max() + 1, 4))[column] for column in (first, second))
    return (a * b).sum(axis=1) / 2


def wide_linear(random: Generator, rows: int) -> Signal:
    """500 numbers, ten of which carry a linear signal."""
    x = random.normal(size=(500, rows))
    weights = random.uniform(0.3, 0.9, 10) * random.choice([-1, 1], 10)
    return Signal([], list(x), weights @ x[random.choice(500, 10, replace=False)] - 1)


def additive_ids(random: Generator, rows: int) -> Signal:
    """Ten ids with strong additive effects, and a factorization machine's pairs of width 4."""
    ids = _ids(random, rows, [10, 20, 30, 50, 100, 100, 200, 300, 500, 1000])
    vectors = [random.normal(size=(column.max() + 1, 4))[column] for column in ids]
    pairs = sum((a * b).sum(axis=1) for a, b in itertools.combinations(vectors, 2))
    return Signal(ids, [], _additive(random, ids, 1.7) + 0.15 * (pairs - pairs.mean()) - 1.5)


def sparse_crosses(random: Generator, rows: int) -> Signal:
    """Eight ids. A fifth of the cells of four pairs and two triples have an effect of their own."""
    sizes = [6, 8, 10, 12, 20, 30, 40, 200]
    ids, logit = _ids(random, rows, sizes, skew=0.5), np.full(rows, -1.0)
    for cross in [(0, 6), (1, 5), (3, 4), (4, 5), (0, 1, 2), (1, 2, 3)]:
        cells = [sizes[i] for i in cross]
        effects = random.choice([-2.0, 0.0, 2.0], cells, p=[0.1, 0.8, 0.1])
        logit += effects[tuple(ids[i] for i in cross)]
    return Signal(ids, [], logit)


def thresholds(random: Generator, rows: int) -> Signal:
    """Twelve numbers with steps and nonlinear interactions. Two are noise."""
    x = random.normal(size=(12, rows))
    terms = [
        2.0 * ((x[0] > 0.5) & (x[1] < 0)),
        1.5 * ((x[2] > 0) ^ (x[3] > -0.3)),
        -2.0 * ((np.abs(x[4]) < 0.6) & (x[5] > 0) & (x[0] < 1)),
        np.sin(2 * x[6]) * (x[7] > 0),
        0.7 * x[8] * x[9],
    ]
    x[::3] = np.exp(x[::3])  # long tails, as counts and prices have
    return Signal([], list(x), np.sum(terms, axis=0) - 1.5)


def _mixed(random: Generator, rows: int, sizes: list[int]) -> Signal:
    """Additive ids, one pair, and six numbers, one of whose slopes depends on an id."""
    ids, x = _ids(random, rows, sizes), random.normal(size=(6, rows))
    terms = [
        _additive(random, ids, 0.45),
        0.5 * _low_rank(random, ids[0], ids[1]),
        0.5 * x[0] - 0.4 * np.abs(x[1]) + 0.7 * (x[2] > 0.8),
        random.normal(0, 0.4, sizes[0])[ids[0]] * x[3],
    ]
    x[0] = np.exp(x[0])
    return Signal(ids, list(x), np.sum(terms, axis=0))


def rare_clicks(random: Generator, rows: int) -> Signal:
    """Five ids and six numbers, with about 1% of clicks."""
    signal = _mixed(random, rows, [8, 20, 50, 300, 2000])
    return signal._replace(logit=signal.logit - 5.4)


def regression(random: Generator, rows: int) -> Signal:
    """Four ids and six numbers, and a target with noise of deviation 1."""
    signal = _mixed(random, rows, [8, 30, 200, 1000])
    return signal._replace(logit=2 * signal.logit + 10)


def tiny(random: Generator, rows: int) -> Signal:
    """Four ids and six numbers, on few rows."""
    signal = _mixed(random, rows, [4, 10, 30, 200])
    return signal._replace(logit=signal.logit - 1)


class Shape(NamedTuple):
    signal: Callable[[Generator, int], Signal]
    rows: tuple[int, int, int]
    """Of each split. Test splits are large, so that small differences show."""
    task: str = "click"


SHAPES = {
    shape.signal.__name__: shape
    for shape in [
        Shape(wide_linear, (4_000, 1_000, 5_000)),
        Shape(additive_ids, (50_000, 5_000, 20_000)),
        Shape(sparse_crosses, (20_000, 4_000, 20_000)),
        Shape(thresholds, (20_000, 4_000, 20_000)),
        Shape(rare_clicks, (50_000, 15_000, 100_000)),
        Shape(regression, (15_000, 3_000, 20_000), "regression"),
        Shape(tiny, (1_200, 300, 20_000)),
    ]
}


def _frame(name: str) -> pd.DataFrame:
    shape, random = SHAPES[name], np.random.default_rng(zlib.crc32(name.encode()))
    ids, numbers, logit = shape.signal(random, sum(shape.rows))
    if shape.task == "click":
        truth = expit(logit)
        label = random.binomial(1, truth)
    else:
        truth = logit
        label = random.normal(truth).round(4)
    columns = {"label": label, "truth": truth}
    columns |= {f"id{i}": np.char.add("v", column.astype(str)) for i, column in enumerate(ids)}
    columns |= {f"x{i}": column.round(4) for i, column in enumerate(numbers)}
    return pd.DataFrame(columns)


def job_for(name: str) -> dict[str, Any]:
    """The shape's job, on defaults. The folder of its files is named after their content."""
    frame = _frame(name)
    columns = frame.columns.drop(["label", "truth"])
    content = pd.util.hash_pandas_object(frame.drop(columns="truth")).to_numpy()
    version = zlib.crc32(content.tobytes() + repr(SHAPES[name].rows).encode())
    folder = WORK / "shapes" / f"{name}-{version:08x}"
    if not folder.exists():
        _write(frame, SHAPES[name].rows, folder)
    return {
        "data": {split: str(folder / f"{split}.csv") for split in SPLITS},
        "label": "label",
        "task": SHAPES[name].task,
        "features": {c: "categorical" if c.startswith("id") else "numeric" for c in columns},
    }


def _write(frame: pd.DataFrame, rows: tuple[int, int, int], folder: Path) -> None:
    draft = folder.with_name(f"draft-{folder.name}")
    draft.mkdir(parents=True, exist_ok=True)
    bounds = itertools.pairwise(itertools.accumulate(rows, initial=0))
    for split, (start, stop) in zip(SPLITS, bounds, strict=True):
        frame[start:stop].to_csv(draft / f"{split}.csv", index=False)
    draft.rename(folder)
