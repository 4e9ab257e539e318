"""The baselines with no embeddings: LightGBM and CatBoost on the raw features."""

import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples, Records
from clickforest.runtime import imports, progress
from clickforest.runtime.threads import cores
from clickforest.selection.candidates import Candidate, constant, one_row_us

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_matrix

Matrix: TypeAlias = "np.ndarray | csr_matrix"
_MOST_ROWS = 1_000_000
_COUNTED_ITEMS, _LAST_ITEMS = 1000, 3
_PATIENCE = 30
"""Trees without a better validation loss before boosting stops."""


class RawColumns:
    """Rows as boosted trees take them, with no embeddings.

    Ids are categories, and a number gives its value and its bucket. A list gives its length and
    how often it holds each common item; a history also its last items and its candidate's count.
    """

    def __init__(self, schema: Schema, train: Encoded) -> None:
        self.schema = schema
        self.common = []
        for _, items in train.lists():
            distinct, counts = np.unique(items, return_counts=True)
            self.common.append(np.sort(distinct[np.argsort(-counts)[:_COUNTED_ITEMS]]))
        self.categorical = [i for i, (_, is_id) in enumerate(self._dense(train)) if is_id]

    def _dense(self, rows: Encoded) -> list[tuple[np.ndarray, bool]]:
        """Each column, and whether it is categorical."""
        schema = self.schema
        columns = [
            (rows.ids[:, f.slot] - schema.block(f.name).first, not f.feature.holds_numbers)
            for f in schema.singles
        ]
        columns += [(values, False) for values in rows.values.T]
        for field, (lengths, items) in zip(schema.lists, rows.lists(), strict=True):
            columns.append((lengths, False))
            if any(field.name in timeline for timeline in schema.timelines):
                own = np.append(items - schema.block(field.name).first, 0)
                for back in range(1, _LAST_ITEMS + 1):
                    at = np.where(lengths >= back, lengths.cumsum() - back, -1)
                    columns.append((own[at], True))
            if field.block != field.name:
                owner = np.repeat(np.arange(len(lengths)), lengths)
                same = items == rows.ids[owner, schema.fields[field.block].slot]
                columns.append((np.bincount(owner, same, len(lengths)), False))
        return columns

    def __call__(self, rows: Encoded) -> Matrix:
        """A matrix, which is sparse if there are lists."""
        from scipy import sparse

        dense = np.stack([column for column, _ in self._dense(rows)], axis=1, dtype=np.float32)
        bags = []
        for common, (lengths, items) in zip(self.common, rows.lists(), strict=True):
            known, owner = np.isin(items, common), np.repeat(np.arange(len(lengths)), lengths)
            places = (owner[known], np.searchsorted(common, items[known]))
            ones = np.ones(known.sum(), np.float32)
            bags.append(sparse.csr_matrix((ones, places), (len(lengths), len(common))))
        return sparse.hstack([sparse.csr_matrix(dense), *bags], "csr") if bags else dense


class Dataset(NamedTuple):
    x: Matrix
    label: np.ndarray
    weight: np.ndarray


class BoostingData(NamedTuple):
    train: Dataset
    valid: Dataset
    categorical: list[int]
    """The columns that hold ids."""
    shift: float
    """Added to the trees' logits on held-out rows, it corrects for dropped negatives."""
    task: Task


class BoostedTrees(NamedTuple):
    convert: Callable[[Matrix], Any]
    """To the library's own input."""
    logits: Callable[[Any, int], np.ndarray]
    """Of converted rows, with that many threads."""
    splits_and_leaves: int


Advance = Callable[[int], None]


def _lightgbm(data: BoostingData, seed: int, advance: Advance) -> BoostedTrees:
    lightgbm = imports.lightgbm()
    train, valid = data.train, data.valid
    parameters = {
        "objective": data.task.lightgbm_objective,
        "learning_rate": 0.05,
        # With few columns, a tree that lacked one would miss its interactions.
        "feature_fraction": max(0.5, min(1, 10 / train.x.shape[1])),
        "lambda_l2": 10,
        # At their defaults, splits on rare ids memorise the labels.
        "cat_smooth": 50,
        "cat_l2": 50,
        "early_stopping_round": _PATIENCE,
        "early_stopping_min_delta": 1e-5 * float(valid.label.var()),
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "num_threads": cores(),
        "verbosity": -1,
    }
    rows = lightgbm.Dataset(
        train.x, train.label, weight=train.weight, categorical_feature=data.categorical
    )
    shift = np.full(len(valid.label), data.shift)
    held_out = rows.create_valid(valid.x, valid.label, weight=valid.weight, init_score=shift)
    booster = lightgbm.train(parameters, rows, 2000, [held_out], callbacks=[lambda _: advance(1)])

    def logits(x: Matrix, threads: int) -> np.ndarray:
        return np.asarray(booster.predict(x, raw_score=True, num_threads=threads))

    splits = int(booster.feature_importance("split").sum())
    return BoostedTrees(lambda x: x, logits, 2 * splits + booster.num_trees())


def _frame(x: Matrix, categorical: list[int]) -> "pd.DataFrame":
    """CatBoost takes ids only as integers, so no single matrix can hold all columns."""
    import pandas as pd

    if isinstance(x, np.ndarray):
        return pd.DataFrame(x).astype(dict.fromkeys(categorical, np.int32))
    by_column, columns = x.tocsc(), {}
    for i in range(x.shape[1]):
        stored = slice(*by_column.indptr[i : i + 2])
        column = np.zeros(x.shape[0], np.int32 if i in categorical else np.float32)
        column[by_column.indices[stored]] = by_column.data[stored]
        columns[i] = column if i in categorical else pd.arrays.SparseArray(column, fill_value=0)
    return pd.DataFrame(columns)


def _catboost(data: BoostingData, seed: int, advance: Advance) -> BoostedTrees:
    import catboost

    def pool(x: Matrix, **targets: np.ndarray | None) -> catboost.Pool:
        return catboost.Pool(_frame(x, data.categorical), cat_features=data.categorical, **targets)

    def labelled(rows: Dataset, shift: float) -> catboost.Pool:
        # CatBoost wants a baseline on both splits or neither, and with one it starts from zero.
        baseline = np.full(len(rows.label), shift) if data.shift else None
        return pool(rows.x, label=rows.label, weight=rows.weight, baseline=baseline)

    def after_iteration(_: object) -> bool:
        advance(1)
        return True

    def logits(rows: catboost.Pool, threads: int) -> np.ndarray:
        return model.predict(rows, "RawFormulaVal", thread_count=threads)

    parameters = {
        "loss_function": "Logloss" if data.task.has_classes else "RMSE",
        "early_stopping_rounds": _PATIENCE,
        "allow_const_label": True,
        "allow_writing_files": False,
        "random_seed": seed,
        "thread_count": cores(),
        "logging_level": "Silent",
    }
    model = catboost.CatBoost(parameters).fit(
        labelled(data.train, 0.0),
        eval_set=labelled(data.valid, data.shift),
        callbacks=[SimpleNamespace(after_iteration=after_iteration)],
    )
    leaves = model.get_tree_leaf_counts()
    splits = np.log2(leaves)  # the nodes of one level share their split
    return BoostedTrees(pool, logits, int(leaves.sum() + splits.sum()))


LIBRARIES = {"lightgbm": _lightgbm, "catboost": _catboost}
"""By the name of the package, which is also that of the baseline."""


def installed() -> list[str]:
    return [name for name in LIBRARIES if find_spec(name)]


def train_boosted(library: str, records: Records, valid: Examples, seed: int) -> Candidate:
    """One of `LIBRARIES`, stopped early on `valid`."""
    import_module(library)  # before the clock starts
    began = time.monotonic()
    train = records.sample("train", _MOST_ROWS)
    columns = RawColumns(records.schema, train.encoded)
    x = columns(train.encoded)
    if (x.min(axis=0) != x.max(axis=0)).sum() == 0:  # CatBoost refuses if no column varies
        return constant(records, valid)
    data = BoostingData(
        Dataset(x, train.label, train.weight / records.manifest.mean_weight),
        Dataset(columns(valid.encoded), valid.label, valid.weight),
        columns.categorical,
        -records.offset,
        records.task,
    )
    with progress.stage(f"Training {library}") as advance:
        trees = LIBRARIES[library](data, seed, advance)
    seconds = time.monotonic() - began
    latency = one_row_us(
        lambda row: trees.logits(row, 1), valid, lambda row: trees.convert(columns(row))
    )
    logits = trees.logits(trees.convert(data.valid.x), cores()) + data.shift
    return Candidate(logits, trees.splits_and_leaves, seconds, latency)
