"""Adds up a forest's two sides with their weights."""

from collections.abc import Sequence

import numpy as np

from clickforest.models.forest import lightgbm_trees
from clickforest.models.forest.base_trees import BASE_TREES
from clickforest.models.forest.candidate import Design, Evaluator, Forest
from clickforest.models.forest.label_trees import LabelTrees
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored.records import Examples


def forest(
    imitating: Forest,
    label_side: LabelTrees,
    design: Design,
    label_logits: np.ndarray,
    evaluator: Evaluator,
    intercept: float | None = None,
) -> Forest:
    """The design's trees as one forest. `label_logits` are its second side's on validation rows.

    By default its mean score there is the network's.
    """
    first, second = design.weights
    logits = first * imitating.valid_logits + second * label_logits
    if intercept is None:
        intercept = evaluator.intercept(logits)
    kept = label_side.trees[: BASE_TREES + design.label_trees]
    trees = lightgbm_trees.calibrated(kept, Calibration(second, intercept))
    if first:
        trees = lightgbm_trees.calibrated(imitating.source, Calibration(first)) + trees
    else:
        design = design._replace(imitating_trees=0)
    *_, counts, linear, hidden = label_side.stack
    stack = imitating.stack._replace(counts=counts, linear=linear, hidden=hidden)
    return evaluator.measured(stack, trees, logits + intercept, design)


def staged_logits(
    label_side: LabelTrees, valid: Examples, sizes: Sequence[int]
) -> list[np.ndarray]:
    """The logits with each of these numbers of boosted trees."""
    x, found = label_side.stack.embed(valid.encoded), []
    logits, done = np.zeros(valid.rows), 0
    for size in sizes:
        more = label_side.trees[done : BASE_TREES + size]
        logits = logits + lightgbm_trees.logits(more, x)
        done += len(more)
        found.append(logits)
    return found
