"""The models of a comparison, trained: networks, a constant and LightGBM on the raw features."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clickforest.job import Auto, Job
from clickforest.pipeline import progress
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.records import Examples, Records
from clickforest.pipeline.runner import cores
from clickforest.pipeline.schema import Schema

if TYPE_CHECKING:
    from clickforest.models.training.trainer import Trainer

LIGHTGBM_ROWS = 1_000_000
_COUNTED_ITEMS, _LAST_ITEMS, _TIMED_ROWS = 1000, 3, 100


class Contestant(NamedTuple):
    logits: np.ndarray
    """On the validation rows, before calibration."""
    parameters: int
    training_seconds: float
    latency_us: float | None


def _median_us(call: Callable[[Any], object], rows: Sequence[Any]) -> float:
    """The median also passes over the first call, which compiles."""
    times = []
    for i in range(_TIMED_ROWS):
        began = time.perf_counter()
        call(rows[i % len(rows)])
        times.append(time.perf_counter() - began)
    return float(np.median(times) * 1e6)


def _first_rows(valid: Examples) -> list[Encoded]:
    return [valid.encoded.take(slice(i, i + 1)) for i in range(min(valid.rows, _TIMED_ROWS))]


def constant(records: Records, valid: Examples) -> Contestant:
    mean = records.facts["mean"]
    if records.label.task != "regression":
        mean = np.clip(mean, 1e-6, 1 - 1e-6)
        mean = np.log(mean / (1 - mean)) - records.offset
    return Contestant(np.full(valid.rows, mean), 1, 0.0, None)


def networks(trainer: "Trainer", job: Job, valid: Examples) -> Contestant:
    """The job's model, trained as a run trains it."""
    from clickforest.models.network import Network
    from clickforest.models.predictor import Predictor
    from clickforest.models.registry import parse_model
    from clickforest.models.trained import set_weights
    from clickforest.selection.auto import choose

    began = time.monotonic()
    auto = isinstance(job.model, Auto)
    members = choose(trainer, job) if auto else [trainer.train(job.model, job.train)]
    seconds, latency = time.monotonic() - began, 0.0
    assert trainer.gallery
    for member in members:
        model = parse_model(member.facts["model"])
        network = Network(trainer.records.schema, model, *member.facts["output"])
        set_weights([network.table, *network.layer_weights], member.weights)
        latency += _median_us(Predictor(network, trainer.gallery), _first_rows(valid))
    logits = np.mean([member.valid_logits for member in members], axis=0)
    parameters = sum(member.facts["parameters"] for member in members)
    return Contestant(logits, parameters, seconds, latency)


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
        self.categorical = [i for i, (_, is_id) in enumerate(self._plain(train)) if is_id]

    def _plain(self, rows: Encoded) -> list[tuple[np.ndarray, bool]]:
        schema = self.schema
        columns = [
            (rows.ids[:, f.slot] - schema.block(f.name).first, f.feature.kind != "numeric")
            for f in schema.singles
        ]
        columns += [(values, False) for values in rows.values.T]
        for field, (lengths, items) in zip(schema.lists, rows.lists(), strict=True):
            columns.append((lengths, False))
            if field.feature.kind == "sequence":
                own = np.append(items - schema.block(field.name).first, 0)
                for back in range(1, _LAST_ITEMS + 1):
                    at = np.where(lengths >= back, lengths.cumsum() - back, -1)
                    columns.append((own[at], True))
            if field.block != field.name:
                owner = np.repeat(np.arange(len(lengths)), lengths)
                same = items == rows.ids[owner, schema.fields[field.block].slot]
                columns.append((np.bincount(owner, same, len(lengths)), False))
        return columns

    def __call__(self, rows: Encoded) -> Any:
        """A matrix, which is sparse if there are lists."""
        from scipy import sparse

        plain = np.stack([column for column, _ in self._plain(rows)], axis=1, dtype=np.float32)
        bags = []
        for common, (lengths, items) in zip(self.common, rows.lists(), strict=True):
            known, owner = np.isin(items, common), np.repeat(np.arange(len(lengths)), lengths)
            places = (owner[known], np.searchsorted(common, items[known]))
            ones = np.ones(known.sum(), np.float32)
            bags.append(sparse.csr_matrix((ones, places), (len(lengths), len(common))))
        return sparse.hstack([sparse.csr_matrix(plain), *bags], "csr") if bags else plain


def boosted(records: Records, valid: Examples, seed: int) -> Contestant:
    import lightgbm

    began, train = time.monotonic(), records.sample("train", LIGHTGBM_ROWS)
    columns = RawColumns(records.schema, train.encoded)
    x = columns(valid.encoded)
    parameters = {
        "objective": "regression" if records.label.task == "regression" else "binary",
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
        weight=train.weight / records.facts["mean_weight"],
        categorical_feature=columns.categorical,
    )
    shift = np.full(valid.rows, -records.offset)
    held_out = data.create_valid(x, valid.label, weight=valid.weight, init_score=shift)
    with progress.stage("Training lightgbm") as advance:
        booster = lightgbm.train(
            parameters, data, 2000, [held_out], callbacks=[lambda _: advance(1)]
        )
    seconds = time.monotonic() - began
    leaves = sum(tree["num_leaves"] for tree in booster.dump_model()["tree_info"])
    rows = [columns(row) for row in _first_rows(valid)]
    latency = _median_us(lambda row: booster.predict(row, num_threads=1), rows)
    logits = np.asarray(booster.predict(x, raw_score=True)) + shift
    return Contestant(logits, 2 * leaves - booster.num_trees(), seconds, latency)
