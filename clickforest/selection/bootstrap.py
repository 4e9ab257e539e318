"""Paired bootstrap intervals: every model is scored on the same resampled rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples

RESAMPLES = 400

Interval = tuple[float, float]


class Gap(NamedTuple):
    """95% intervals of a model's metric minus the first model's."""

    loss: Interval | None
    auc: Interval | None


def _interval(differences: np.ndarray) -> Interval | None:
    if np.isnan(differences).mean() > 0.5:
        return None
    low, high = np.nanquantile(differences, [0.025, 0.975])
    return float(low), float(high)


def gaps(valid: Examples, scores: Sequence[np.ndarray], task: Task) -> list[Gap]:
    unit, random = metrics.units(valid.group), np.random.default_rng(0)
    count = unit.max() + 1
    losses = np.array([task.row_losses(valid.label, score) for score in scores])
    rankings = [metrics.Ranking(valid.label, score) for score in scores if task.has_classes]
    drawn = np.full((2, len(scores), RESAMPLES), np.nan)
    for draw in range(RESAMPLES):
        times = np.bincount(random.integers(count, size=count), minlength=count)
        weight = valid.weight * times[unit]
        drawn[0, :, draw] = losses @ weight / (weight.sum() or 1)
        drawn[1, : len(rankings), draw] = [ranking.auc(weight) for ranking in rankings]
    drawn = drawn - drawn[:, :1]
    return [Gap(_interval(loss), _interval(auc)) for loss, auc in zip(*drawn, strict=True)]
