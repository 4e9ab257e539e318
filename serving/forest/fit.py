"""Fits the forest to a trained network.

The embeddings have seen the training labels, so trees fitted to those labels would trust them too
much. The trees learn the network's scores instead, which carry no more of the labels than the
network does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.pipeline import calibration, metrics, progress
from clickforest.pipeline.calibration import Calibration
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.native import frozen
from clickforest.pipeline.records import Examples, Records
from clickforest.pipeline.runner import cores
from clickforest.serving.forest import model_file
from clickforest.serving.forest.options import ForestOptions
from clickforest.serving.forest.scorer import embed
from clickforest.serving.forest.stack import Stack
from clickforest.serving.forest.trees import MAX_COLUMNS, Trees

_SIZES = (0, 12, 25, 50, 100, 150, 200, 300, 400, 600, 800)


@dataclass
class Forest:
    """One candidate for export."""

    stack: Stack
    model_txt: str
    trees: Trees
    valid: dict[str, float | None]
    loss: float

    def save(self, folder: Path) -> None:
        (folder / "model.txt").write_text(self.model_txt)
        np.save(folder / "table.npy", self.stack.table)
        np.save(folder / "base.npy", self.stack.base)
        arrays: dict[str, Any] = self.trees.arrays()
        np.savez(folder / "trees.npz", **arrays)


@dataclass
class Judge:
    """Calibrates trees on validation rows, and measures them there."""

    valid: Examples
    regression: bool
    calibrate: bool

    def __call__(self, stack: Stack, trees: list[str], x: np.ndarray) -> Forest:
        """`x` is `embed(stack, valid.encoded)`."""
        label, weight, fitted = self.valid.label, self.valid.weight, Calibration()
        logits = Trees.from_text(model_file.compose(trees, x.shape[1], True, fitted)).predict(x)
        if self.calibrate:
            fitted = Calibration.fit(logits, label, weight, self.regression)
        text = model_file.compose(trees, x.shape[1], self.regression, fitted)
        scores = calibration.scores(fitted(logits), self.regression)
        loss = metrics.mean(metrics.row_losses(label, scores, self.regression), weight)
        summary = metrics.summarize(label, scores, weight, regression=self.regression)
        return Forest(stack, text, Trees.from_text(text), summary, loss)


def _linear_base(x: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Ridge regression of the network's logits on all columns but the last."""
    mean = metrics.mean(target, weight)
    centre = (weight.astype(np.float32) @ x) / weight.sum()
    gram, moment = np.zeros((x.shape[1],) * 2), np.zeros(x.shape[1])
    for start in range(0, len(x), 8192):
        rows = slice(start, start + 8192)
        root = np.sqrt(weight[rows])
        part = (x[rows] - centre) * root[:, None]
        gram += part.T @ part
        moment += part.T @ ((target[rows] - mean) * root)
    ridge = np.diag(gram) * (1e-4 + x.shape[1] / len(x) * 1e-2) + 1e-9 * weight.sum()
    coefficients = np.linalg.solve(gram + np.diag(ridge), moment)
    coefficients[-1] = mean - centre[:-1] @ coefficients[:-1]
    return coefficients.astype(np.float32)


def _boost(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    options: ForestOptions,
    regression: bool,
    seed: int,
) -> list[str]:
    import lightgbm

    parameters = {
        "objective": "regression" if regression else "cross_entropy",
        "num_leaves": options.leaves,
        "max_depth": options.depth,
        "learning_rate": options.rate,
        "max_bin": 31,
        "feature_fraction": min(1, 80 / x.shape[1]),
        "bin_construct_sample_cnt": 10_000,
        "min_data_in_leaf": 30,
        "lambda_l2": 5,
        "use_missing": False,
        "enable_bundle": False,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "num_threads": cores(),
        "verbosity": -1,
        **options.lightgbm,
    }
    with progress.stage("Growing trees", options.trees) as advance:
        try:
            data = lightgbm.Dataset(x, target, weight=weight, init_score=start)
            booster = lightgbm.train(
                parameters, data, options.trees, callbacks=[lambda _: advance(1)]
            )
        except lightgbm.basic.LightGBMError as error:
            raise UserError(f"LightGBM could not fit the forest: {error}") from None
    return model_file.trees_of(booster.model_to_string())


def fit(
    records: Records,
    stack: Stack,
    teacher: Callable[[Encoded], np.ndarray],
    judge: Judge,
    options: ForestOptions,
    seed: int,
) -> list[Forest]:
    """Forests of growing size. `teacher` gives the network's calibrated logits."""
    if len(stack.base) > MAX_COLUMNS:
        raise UserError(
            f"the forest takes {MAX_COLUMNS:,} columns, not {len(stack.base):,}; lower `width`"
        )
    train, regression = records.sample("train", options.max_rows), judge.regression
    logits, x = teacher(train.encoded), embed(stack, train.encoded)
    weight = train.weight / records.facts["mean_weight"]
    # The rows' own odds are shifted where negatives were dropped.
    scores = calibration.scores(logits + records.offset, regression)
    curvature = weight * (1 if regression else scores * (1 - scores)) + 1e-12
    stack = stack._replace(base=frozen(_linear_base(x, logits, curvature)))
    x[:, -1] = x[:, :-1] @ stack.base[:-1] + stack.base[-1]
    stairs = model_file.Staircase(x[:, -1], x.shape[1] - 1)
    target = scores + options.label_share * (train.label - scores)
    start = stairs(x[:, -1]) + records.offset
    boosted = _boost(x, target, weight, start, options, regression, seed) if options.trees else []
    del x
    x = embed(stack, judge.valid.encoded)
    sizes = sorted({min(size, len(boosted)) for size in (*_SIZES, len(boosted))})
    return [judge(stack, stairs.trees() + boosted[:size], x) for size in sizes]
