"""A sample of held-out rows with their scores, and what can be measured on it."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.metrics import Estimate, mean_with_error
from clickforest.pipeline.measures.task import Task

_FEWEST_EVENTS = 10  # below which the normal intervals are not to be believed


class HeldOutRows(NamedTuple):
    """Rows in descending order of score, all with a weight above zero."""

    label: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    task: Task
    widening: float = 1.0
    """Multiplies the standard errors, where the rows of a session or group err together."""

    def in_groups(self, group: np.ndarray) -> "HeldOutRows":
        errors = self.score - self.label
        by_row = mean_with_error(errors, self.weight).error
        by_group = mean_with_error(errors, self.weight, group).error
        return self._replace(widening=max(by_group / by_row, 1.0) if by_row else 1.0)

    def where(self, rows: np.ndarray) -> "HeldOutRows":
        return self._replace(
            label=self.label[rows], score=self.score[rows], weight=self.weight[rows]
        )

    @property
    def varies(self) -> bool:
        return len(self.label) > 0 and bool(np.ptp(self.label))

    @property
    def events(self) -> int:
        """The rows that estimates depend on most: the rarer class, which is usually the clicks.

        In regression, the rows whose target is not the commonest one. Uneven weights lower the
        count, by Kish's effective sample size.
        """
        if not self.varies:
            return 0
        values, counts = np.unique(self.label, return_counts=True)
        weight = self.weight[self.label != values[counts.argmax()]]
        return round(float(weight.sum() ** 2 / (weight**2).sum()))

    @property
    def measurable(self) -> bool:
        return self.events >= _FEWEST_EVENTS

    @property
    def observed(self) -> float:
        return metrics.mean(self.label, self.weight)

    @property
    def predicted(self) -> float:
        return metrics.mean(self.score, self.weight)

    def losses(self, score: np.ndarray | None = None) -> np.ndarray:
        return self.task.row_losses(self.label, self.score if score is None else score)

    def bias(self) -> Estimate:
        """Predicted less observed."""
        bias, error = mean_with_error(self.score - self.label, self.weight)
        if self.task.has_classes:
            # Where clicks are rare a few rows may have none, and their own spread says nothing.
            spread = np.sqrt((self.weight**2 * self.score * (1 - self.score)).sum())
            error = max(error, float(spread / (self.weight.sum() or 1)))
        return Estimate(bias, self.widening * error)

    def gain(self) -> Estimate:
        """The share of the best constant's loss that the scores remove."""
        constant = self.losses(np.full(len(self.label), self.observed))
        saved = mean_with_error(constant - self.losses(), self.weight)
        whole = metrics.mean(constant, self.weight)
        return Estimate(saved.value / whole, self.widening * saved.error / whole)

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight of the clicks, and of the other rows, at or above each distinct score."""
        last = np.append(self.score[1:] != self.score[:-1], True)
        clicks = self.weight * self.label
        return clicks.cumsum()[last], (self.weight - clicks).cumsum()[last]

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        clicks, others = self._counts()
        return np.append(0, others / others[-1]), np.append(0, clicks / clicks[-1])

    def precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        clicks, others = self._counts()
        return clicks / clicks[-1], clicks / (clicks + others)

    def auc(self) -> Estimate:
        """Its error is widened where few clicks all rank well."""
        auc, error = metrics.Ranking(self.label, self.score).auc_with_error(self.weight)
        # By the rule of three, n clicks can miss a share 3 / n that the model ranks at random.
        missed = 0.5 * 3 / max(self.events, 3)
        return Estimate(auc, max(self.widening * error, missed / metrics.Z))

    def rmse(self) -> Estimate:
        squares = mean_with_error(self.losses(), self.weight)
        root = squares.value**0.5
        return Estimate(root, squares.error / (2 * root or 1))

    def bands(self, count: int) -> list["HeldOutRows"]:
        """Of about equal weight, the highest scores first. Equal scores stay together."""
        before = (self.weight.cumsum() - self.weight) / self.weight.sum()
        band = (before[np.searchsorted(-self.score, -self.score)] * count + 1e-9).astype(int)
        return [self.where(band == number) for number in np.unique(band)]
