"""A sample of held-out rows with their scores, and what can be measured on it."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task

Z = 1.96  # standard errors in half a 95% interval
FEWEST_EVENTS = 10  # below which the normal intervals are not to be believed


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error."""

    @property
    def margin(self) -> float:
        return Z * self.error


def mean(values: np.ndarray, weight: np.ndarray) -> Estimate:
    centre = metrics.mean(values, weight)
    return Estimate(centre, float(np.linalg.norm(weight * (values - centre)) / (weight.sum() or 1)))


class Scored(NamedTuple):
    """Rows in descending order of score, all with a weight above zero."""

    label: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    task: Task
    widening: float = 1.0
    """Multiplies the standard errors, where the rows of a session or group err together."""

    def in_groups(self, group: np.ndarray) -> "Scored":
        errors = self.weight * (self.score - self.label - (self.predicted - self.observed))
        by_row = np.linalg.norm(errors)
        by_group = np.linalg.norm(np.bincount(metrics.units(group), errors))
        return self._replace(widening=max(float(by_group / by_row), 1.0) if by_row else 1.0)

    def where(self, rows: np.ndarray) -> "Scored":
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
    def observed(self) -> float:
        return metrics.mean(self.label, self.weight)

    @property
    def predicted(self) -> float:
        return metrics.mean(self.score, self.weight)

    def losses(self, score: np.ndarray | None = None) -> np.ndarray:
        return self.task.row_losses(self.label, self.score if score is None else score)

    def bias(self) -> Estimate:
        """Predicted less observed."""
        found = mean(self.score - self.label, self.weight)
        if not self.task.has_classes:
            return Estimate(found.value, self.widening * found.error)
        # Where clicks are rare a few rows may have none, and then their own spread says nothing.
        spread = np.sqrt((self.weight**2 * self.score * (1 - self.score)).sum())
        error = max(found.error, float(spread / (self.weight.sum() or 1)))
        return Estimate(found.value, self.widening * error)

    def gain(self) -> Estimate:
        """The share of the best constant's loss that the scores remove."""
        constant = self.losses(np.full(len(self.label), self.observed))
        saved, whole = (
            mean(constant - self.losses(), self.weight),
            metrics.mean(constant, self.weight),
        )
        return Estimate(saved.value / whole, self.widening * saved.error / whole)

    def _steps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The clicks and the others at or above each distinct score, and each row's step."""
        new = np.append(True, self.score[1:] != self.score[:-1])
        clicks, others = (
            np.append(0, np.add.reduceat(self.weight * side, np.flatnonzero(new)).cumsum())
            for side in (self.label, 1 - self.label)
        )
        return clicks, others, new.cumsum()

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        clicks, others, _ = self._steps()
        return others / others[-1], clicks / clicks[-1]

    def precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        clicks, others, _ = self._steps()
        return clicks[1:] / clicks[-1], clicks[1:] / (clicks + others)[1:]

    def auc(self) -> Estimate:
        """With DeLong's standard error, widened where few clicks all rank well."""
        clicks, others, step = self._steps()
        passed, passing = ((x[step] + x[step - 1]) / (2 * x[-1]) for x in (others, clicks))
        hit = self.label > 0
        a, b = mean(1 - passed[hit], self.weight[hit]), mean(passing[~hit], self.weight[~hit])
        # By the rule of three, n clicks can miss a share 3 / n that the model ranks at random.
        unseen = 0.5 * 3 / max(self.events, 3)
        return Estimate(a.value, max(self.widening * float(np.hypot(a.error, b.error)), unseen / Z))

    def bands(self, count: int) -> list["Scored"]:
        """Of about equal weight, the highest scores first. Equal scores stay together."""
        before = (self.weight.cumsum() - self.weight) / self.weight.sum()
        band = (before[np.searchsorted(-self.score, -self.score)] * count + 1e-9).astype(int)
        return [self.where(band == number) for number in np.unique(band)]
