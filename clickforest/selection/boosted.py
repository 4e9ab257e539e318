"""The baseline with no embeddings: LightGBM on the raw features."""

import time
from typing import TYPE_CHECKING

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.stored.records import Examples, Records
from clickforest.runtime import progress
from clickforest.runtime.threads import cores
from clickforest.selection.candidates import Candidate, one_row_us

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_MOST_ROWS = 1_000_000
_COUNTED_ITEMS, _LAST_ITEMS = 1000, 3


class RawColumns:
    """Rows as LightGBM takes them, with no embeddings.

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

    def __call__(self, rows: Encoded) -> "np.ndarray | csr_matrix":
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


def train_lightgbm(records: Records, valid: Examples, seed: int) -> Candidate:
    import lightgbm

    began = time.monotonic()
    train = records.sample("train", _MOST_ROWS)
    columns = RawColumns(records.schema, train.encoded)
    x = columns(valid.encoded)
    parameters = {
        "objective": records.task.lightgbm_objective,
        "learning_rate": 0.05,
        # With few columns, a tree that lacked one would miss its interactions.
        "feature_fraction": max(0.5, min(1, 10 / x.shape[1])),
        "lambda_l2": 10,
        # At their defaults, splits on rare ids memorise the labels.
        "cat_smooth": 50,
        "cat_l2": 50,
        "early_stopping_round": 30,
        "early_stopping_min_delta": 1e-5 * float(valid.label.var()),
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "num_threads": cores(),
        "verbosity": -1,
    }
    data = lightgbm.Dataset(
        columns(train.encoded),
        train.label,
        weight=train.weight / records.manifest.mean_weight,
        categorical_feature=columns.categorical,
    )
    shift = np.full(valid.rows, -records.offset)
    held_out = data.create_valid(x, valid.label, weight=valid.weight, init_score=shift)
    with progress.stage("Training lightgbm") as advance:
        booster = lightgbm.train(
            parameters, data, 2000, [held_out], callbacks=[lambda _: advance(1)]
        )
    seconds = time.monotonic() - began
    latency = one_row_us(lambda row: booster.predict(row, num_threads=1), valid, columns)
    logits = np.asarray(booster.predict(x, raw_score=True)) + shift
    splits = int(booster.feature_importance("split").sum())
    return Candidate(logits, 2 * splits + booster.num_trees(), seconds, latency)
