"""A paired test of two models' losses on the same rows."""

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
    error = metrics.mean_with_error(losses - other_losses, weight, group).error
    return PairedTest(loss, other_loss, error)
