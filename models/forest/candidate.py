"""A fitted forest as a candidate for export, and how it is calibrated and measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickforest.models.forest import lightgbm_trees
from clickforest.models.forest.lightgbm_trees import Tree
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples
from clickforest.serving.forest.stack import Stack
from clickforest.serving.forest.trees import Trees

_SIZES = (0, 12, 25, 50, 100, 150, 200, 300, 400, 500, 600, 800)


class Design(NamedTuple):
    """What validation rows chose for a forest. A refit repeats it."""

    imitating_trees: int = 0
    label_trees: int = 0
    weights: tuple[float, float] = (1.0, 0.0)
    """Of the logit that imitates the network, and of the one that learned the labels."""
    fuzzified: bool = False
    tower_share: float = 0.0
    """Of the second logit, the share that the count tower's hidden layer takes from the trees."""


@dataclass
class Forest:
    stack: Stack
    task: Task
    source: list[Tree]
    """Calibrated, with those that carry the linear columns. `trees` is made from them."""
    trees: Trees
    valid_logits: np.ndarray
    valid: Metrics
    loss: float
    design: Design

    @property
    def boosted_trees(self) -> int:
        return self.design.imitating_trees + self.design.label_trees

    def save(self, folder: Path) -> None:
        """All but the table, which the labels' forests share."""
        folder.mkdir(parents=True, exist_ok=True)
        model_txt = lightgbm_trees.serialize(self.source, self.trees.columns, self.task)
        (folder / "model.txt").write_text(model_txt)
        _, _, projections, base, _, linear, hidden = self.stack
        arrays = {"projections": projections.T, "base": base, "linear": linear}
        if len(hidden):
            arrays["hidden"] = hidden
        for name, array in arrays.items():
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

    def intercept(self, logits: np.ndarray) -> float:
        """What to add to them for the network's mean score."""
        mean = metrics.mean(self.network_scores, self.valid.weight)
        return self.task.with_mean(1.0, mean, logits, self.valid.weight).intercept

    def __call__(
        self,
        stack: Stack,
        trees: list[Tree],
        x: np.ndarray,
        design: Design = Design(),  # noqa: B008
    ) -> Forest:
        """`x` is `stack.embed(valid.encoded)`."""
        logits = lightgbm_trees.logits(trees, x)
        if self.calibrate:
            calibration = self.task.calibration(logits, self.network_scores, self.valid.weight)
            trees = lightgbm_trees.calibrated(trees, calibration)
            logits = calibration(logits)
        return self.measured(stack, trees, logits, design)

    def measured(
        self, stack: Stack, trees: list[Tree], logits: np.ndarray, design: Design
    ) -> Forest:
        """For trees that give these logits on the validation rows."""
        task, scores = self.task, self.task.link(logits)
        summary = task.summarize(self.valid.label, scores, self.valid.weight)
        packed = lightgbm_trees.for_scoring(trees, stack.columns, logistic=task.has_classes)
        return Forest(stack, task, trees, packed, logits, summary, self.loss(scores), design)


def sizes_up_to(trees: int) -> list[int]:
    """The numbers of boosted trees at which a forest is tried."""
    return sorted({min(size, trees) for size in (*_SIZES, trees)})
