"""Weighs a network's logit against one that was learned from counts, on validation rows."""

from collections.abc import Sequence

import numpy as np

from clickforest.pipeline.counting.log import ids_in
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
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


def by_items(
    network: np.ndarray, labels: np.ndarray, valid: Examples, task: Task, slots: Sequence[int]
) -> tuple[float, float]:
    """`weights`, drawn back as far as the luck of a few items could explain their gain.

    `slots` name the item where validation rows are mostly of new ones, whose rows err together.
    """
    first, second = weights(network, labels, valid, task)
    if not slots:
        return first, second
    blended, mean = (
        first * network + second * labels,
        metrics.mean(task.link(network), valid.weight),
    )
    blended = task.with_mean(1.0, mean, blended, valid.weight)(blended)
    losses = [task.row_losses(valid.label, task.link(logits)) for logits in (network, blended)]
    gain = metrics.mean_with_error(
        losses[0] - losses[1], valid.weight, ids_in(valid.encoded, slots)
    )
    share = 1 - (gain.error / gain.value) ** 2 if gain.value > gain.error else 0.0
    return 1 + share * (first - 1), share * second
