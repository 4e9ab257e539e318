"""Boosts trees on a network's scores, and gives calibrated forests of several sizes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clickforest.models.forest import base, lightgbm_parameters, lightgbm_trees
from clickforest.models.forest.base_trees import BASE_TREES, base_trees
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.lightgbm_trees import Tree
from clickforest.models.forest.options import ForestOptions
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import cores
from clickforest.serving.forest.stack import Stack
from clickforest.serving.forest.trees import MAX_COLUMNS, Trees

_SIZES = (0, 12, 25, 50, 100, 150, 200, 300, 400, 600, 800)


@dataclass
class Forest:
    """One candidate for export."""

    stack: Stack
    task: Task
    source: list[Tree]
    """The base trees and then the boosted ones, calibrated. `trees` is made from them."""
    trees: Trees
    valid: Metrics
    loss: float

    @property
    def boosted_trees(self) -> int:
        return self.trees.count - BASE_TREES

    def save(self, folder: Path) -> None:
        model_txt = lightgbm_trees.serialize(self.source, self.trees.columns, self.task)
        (folder / "model.txt").write_text(model_txt)
        table, _, projections, base = self.stack
        for name, array in {"table": table, "projections": projections.T, "base": base}.items():
            np.save(folder / f"{name}.npy", array)
        np.savez(folder / "trees.npz", allow_pickle=False, **self.trees.arrays())


@dataclass
class Evaluator:
    """Calibrates trees on validation rows, and measures them there.

    They are calibrated to the network's scores, which have more behind them than these labels.
    """

    valid: Examples
    network_scores: np.ndarray
    task: Task
    calibrate: bool

    def loss(self, scores: np.ndarray) -> float:
        return self.task.loss(self.valid.label, scores, self.valid.weight)

    def __call__(self, stack: Stack, trees: list[Tree], x: np.ndarray) -> Forest:
        """`x` is `stack.embed(valid.encoded)`."""
        task, weight = self.task, self.valid.weight
        logits = lightgbm_trees.for_scoring(trees, x.shape[1]).predict(x)
        if self.calibrate:
            calibration = task.calibration(logits, self.network_scores, weight)
            trees = lightgbm_trees.calibrated(trees, calibration)
            logits = calibration(logits)
        scores = task.link(logits)
        summary = task.summarize(self.valid.label, scores, weight)
        packed = lightgbm_trees.for_scoring(trees, x.shape[1], logistic=task.has_classes)
        return Forest(stack, task, trees, packed, summary, self.loss(scores))


def _boost(
    x: np.ndarray,
    training_set: DistillationSet,
    start: np.ndarray,
    options: ForestOptions,
    seed: int,
) -> list[Tree]:
    import lightgbm

    defaults: lightgbm_parameters.Parameters = {
        "objective": training_set.task.lightgbm_objective,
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
    start = start + training_set.offset
    data = lightgbm.Dataset(x, training_set.scores, weight=training_set.weight, init_score=start)
    with progress.stage("Growing trees", int(parameters["num_iterations"])) as advance:
        try:
            booster = lightgbm.train(parameters, data, callbacks=[lambda _: advance(1)])
        except lightgbm.basic.LightGBMError as error:
            raise UserError(f"LightGBM could not fit the forest: {error}") from None
    return lightgbm_trees.parse(booster.model_to_string())


def row_limit(stack: Stack, options: ForestOptions) -> int:
    return options.max_rows or min(300_000, (256 << 20) // stack.base.nbytes)


def fit(
    stack: Stack,
    training_set: DistillationSet,
    evaluator: Evaluator,
    options: ForestOptions,
    seed: int,
) -> list[Forest]:
    """Forests of growing size."""
    columns = len(stack.base) + options.squares
    if columns > MAX_COLUMNS:
        raise UserError(f"the forest takes {MAX_COLUMNS:,} columns, not {columns:,}; lower `width`")
    with progress.stage("Fitting the forest's base"):
        stack, x = base.fit(stack, training_set, options.squares, seed)
    first_trees, start = base_trees(x[:, -1], x.shape[1] - 1)
    boosted = _boost(x, training_set, start, options, seed) if options.trees else []
    del x
    x = stack.embed(evaluator.valid.encoded)
    sizes = sorted({min(size, len(boosted)) for size in (*_SIZES, len(boosted))})
    return [evaluator(stack, first_trees + boosted[:size], x) for size in sizes]
