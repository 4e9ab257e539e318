"""The gate's two measurements: a paired difference of losses, and a ranking's skill."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task

_CLEARLY = 2.33  # standard errors: a version that is as good fails one night in a hundred
_LEAST_HARM = 0.005  # of the loss; on millions of rows any difference is clear


class Outcomes(NamedTuple):
    """What judges the scores of some rows."""

    label: np.ndarray
    weight: np.ndarray
    group: np.ndarray

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))


class PairedTest(NamedTuple):
    loss: float
    other_loss: float
    standard_error: float

    @property
    def clearly_worse(self) -> bool:
        harm = self.loss - self.other_loss
        return harm > max(_CLEARLY * self.standard_error, _LEAST_HARM * self.other_loss)


def paired_test(
    outcomes: Outcomes, scores: np.ndarray, other_scores: np.ndarray, task: Task
) -> PairedTest:
    label, weight, group = outcomes
    losses = task.row_losses(label, scores)
    other_losses = task.row_losses(label, other_scores)
    loss, other_loss = metrics.mean(losses, weight), metrics.mean(other_losses, weight)
    deviations = weight * (losses - other_losses - (loss - other_loss))
    by_unit = np.bincount(metrics.units(group), deviations)
    error = np.linalg.norm(by_unit) / (weight.sum(dtype=float) or 1)
    return PairedTest(loss, other_loss, float(error))


class Skill(NamedTuple):
    """AUC less 0.5, which no calibration changes."""

    value: float
    error: float


def skill(label: np.ndarray, scores: np.ndarray) -> Skill:
    """In regression, the higher targets stand for clicks. With one class, the error is 1."""
    if not len(label):
        return Skill(0.0, 1.0)
    median = np.median(label)
    high = label > median if median < label.max() else label == median
    auc, clicks = metrics.auc(high, scores), int(high.sum())
    if auc is None:
        return Skill(0.0, 1.0)
    # That of scores which know nothing, and an upper bound for others in practice.
    error = np.sqrt((len(label) + 1) / (12 * clicks * (len(label) - clicks)))
    return Skill(auc - 0.5, float(error))
