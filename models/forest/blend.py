"""Adds up a forest's two sides, with the weights that validation rows give them."""

from collections.abc import Sequence

import numpy as np

from clickforest.models.forest import lightgbm_trees
from clickforest.models.forest.base_trees import BASE_TREES
from clickforest.models.forest.candidate import Design, Evaluator, Forest
from clickforest.models.forest.label_trees import LabelTrees
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Calibration, Task
from clickforest.pipeline.stored.records import Examples

# Before any row is seen, the network has all the weight. Weight moves from side to side easily,
# but their sum stays near 1, since the network's slope has been calibrated with more care.
_SHARE_DEVIATION, _SUM_DEVIATION = 0.5, 0.08
_STEPS = 12


def weights(
    network: np.ndarray, labels: np.ndarray, valid: Examples, task: Task
) -> tuple[float, float]:
    """The most probable weights of two logits on the validation rows. Neither is negative."""
    if not valid.weight.any() or np.ptp(valid.label[valid.weight > 0]) == 0:
        return 1.0, 0.0
    noise = 1.0 if task.has_classes else task.loss(valid.label, network, valid.weight) + 1e-30
    weight = valid.weight / valid.weight.mean(dtype=float) / noise
    own, other = (z - metrics.mean(z, valid.weight) for z in (network, labels))
    # The changes of the sum, of the second side's share, and of the intercept.
    x = np.column_stack([own, other - own, np.ones(valid.rows)])
    prior, theta = np.diag([_SUM_DEVIATION**-2, _SHARE_DEVIATION**-2, 1e-9 / noise]), np.zeros(3)
    for _ in range(_STEPS):
        scores = task.link(network + x @ theta)
        gradient = x.T @ (weight * (scores - valid.label)) + prior @ theta
        hessian = (x.T * (weight * task.curvature(scores))) @ x + prior
        step = np.linalg.solve(hessian, gradient)
        theta -= step / max(1, np.abs(step).max() / task.largest_step)
    total = max(1 + float(theta[0]), 0)
    share = float(np.clip(theta[1], 0, total))
    return total - share, share


def clearly_gains(loss: float, other_loss: float, valid: Examples, task: Task) -> bool:
    """Whether it is lower by more than two fitted weights gain by chance (Akaike's criterion)."""
    log_likelihood = (other_loss - loss) * valid.rows
    return log_likelihood > 2 * (1 if task.has_classes else 2 * other_loss)


def significant_share(
    items: np.ndarray, network: np.ndarray, blended: np.ndarray, valid: Examples, task: Task
) -> float:
    """The share of a blend's gain that the luck of a few items does not explain, from 0 to 1.

    It is for validation rows that are mostly of new items, since those of one item err together.
    """
    losses = [task.row_losses(valid.label, task.link(logits)) for logits in (network, blended)]
    gain = metrics.mean_with_error(losses[0] - losses[1], valid.weight, items)
    return 1 - (gain.error / gain.value) ** 2 if gain.value > gain.error else 0.0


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
    stack = imitating.stack._replace(counts=label_side.stack.counts, linear=label_side.stack.linear)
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
