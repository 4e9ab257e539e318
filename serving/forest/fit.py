"""Fits the forest to a trained network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.pipeline import progress
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.measures import calibration, metrics
from clickforest.pipeline.measures.calibration import Calibration
from clickforest.pipeline.runner import cores
from clickforest.pipeline.stored.records import Examples
from clickforest.serving.forest import base, lightgbm_parameters, model_file
from clickforest.serving.forest.lesson import Lesson
from clickforest.serving.forest.options import ForestOptions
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

    @property
    def boosted_trees(self) -> int:
        return self.trees.count - model_file.STAIR_TREES

    def save(self, folder: Path) -> None:
        (folder / "model.txt").write_text(self.model_txt)
        table, _, projections, base = self.stack
        for name, array in {"table": table, "projections": projections.T, "base": base}.items():
            np.save(folder / f"{name}.npy", array)
        arrays: dict[str, Any] = self.trees.arrays()
        np.savez(folder / "trees.npz", **arrays)


@dataclass
class Judge:
    """Calibrates trees on validation rows, and measures them there.

    They are calibrated to the network's scores, which have more behind them than these labels.
    """

    valid: Examples
    network_scores: np.ndarray
    regression: bool
    calibrate: bool

    def loss(self, scores: np.ndarray) -> float:
        losses = metrics.row_losses(self.valid.label, scores, self.regression)
        return metrics.mean(losses, self.valid.weight)

    def __call__(self, stack: Stack, trees: list[str], x: np.ndarray) -> Forest:
        """`x` is `stack.embed(valid.encoded)`."""
        label, weight, fitted = self.valid.label, self.valid.weight, Calibration()
        logits = Trees.from_text(model_file.compose(trees, x.shape[1], True, fitted)).predict(x)
        if self.calibrate:
            fitted = Calibration.fit(logits, self.network_scores, weight, self.regression)
        text = model_file.compose(trees, x.shape[1], self.regression, fitted)
        scores = calibration.scores(fitted(logits), self.regression)
        summary = metrics.summarize(label, scores, weight, regression=self.regression)
        return Forest(stack, text, Trees.from_text(text), summary, self.loss(scores))


def _boost(
    x: np.ndarray, lesson: Lesson, start: np.ndarray, options: ForestOptions, seed: int
) -> list[str]:
    import lightgbm

    defaults: lightgbm_parameters.Parameters = {
        "objective": "regression" if lesson.regression else "cross_entropy",
        "num_iterations": options.trees,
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
    }
    parameters = lightgbm_parameters.merged(defaults, options.lightgbm)
    with progress.stage("Growing trees", int(parameters["num_iterations"])) as advance:
        try:
            data = lightgbm.Dataset(
                x, lesson.scores, weight=lesson.weight, init_score=start + lesson.offset
            )
            booster = lightgbm.train(parameters, data, callbacks=[lambda _: advance(1)])
        except lightgbm.basic.LightGBMError as error:
            raise UserError(f"LightGBM could not fit the forest: {error}") from None
    return model_file.trees_of(booster.model_to_string())


def row_limit(stack: Stack, options: ForestOptions) -> int:
    return options.max_rows or min(300_000, (256 << 20) // stack.base.nbytes)


def fit(
    stack: Stack, lesson: Lesson, judge: Judge, options: ForestOptions, seed: int
) -> list[Forest]:
    """Forests of growing size."""
    if (columns := len(stack.base) + options.squares) > MAX_COLUMNS:
        raise UserError(f"the forest takes {MAX_COLUMNS:,} columns, not {columns:,}; lower `width`")
    with progress.stage("Fitting the forest's base"):
        stack, x = base.fit(stack, lesson, options.squares, seed)
    stairs = model_file.Staircase(x[:, -1], x.shape[1] - 1)
    boosted = _boost(x, lesson, stairs(x[:, -1]), options, seed) if options.trees else []
    del x
    x = stack.embed(judge.valid.encoded)
    sizes = sorted({min(size, len(boosted)) for size in (*_SIZES, len(boosted))})
    return [judge(stack, stairs.trees() + boosted[:size], x) for size in sizes]
