"""Permutation importance: what changes when every row gets another row's value of a feature."""

from typing import NamedTuple

import numpy as np

from clickforest.analysis.explain.shapley import FeatureGroups
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples

_FEWEST_ROWS, _MOST_ROWS = 100, 20_000
_WORK = 4e8  # columns filled and tree levels walked, in all


class Importance(NamedTuple):
    name: str
    features: tuple[str, ...]
    logit_change: float
    """The mean absolute change of the logit. Having no label in it, it is steady on few rows."""
    loss_rise: metrics.Estimate
    """As a share of the loss."""


def importances(
    schema: Schema, examples: Examples, score: Score, task: Task, row_work: float
) -> tuple[list[Importance], int]:
    """The largest first, and the number of rows used, which falls as a row's work rises."""
    groups = FeatureGroups(schema)
    affordable = int(np.clip(_WORK / (row_work * len(groups)), _FEWEST_ROWS, _MOST_ROWS))
    sample = examples.take(np.random.default_rng(0).permutation(examples.rows)[:affordable])
    before = score(sample.encoded)
    losses = task.row_losses(sample.label, before)
    mean_loss = metrics.mean(losses, sample.weight) or 1
    rows = np.arange(sample.rows)
    donors = np.repeat(rows[:, None], len(groups), axis=1)
    found = []
    for number, (name, features) in enumerate(zip(groups.names, groups.features, strict=True)):
        donors[:, number] = np.roll(rows, 1)  # the rows are in a random order
        after = score(groups.mix(sample.encoded, donors))
        donors[:, number] = rows
        changes = np.abs(task.inverse_link(after) - task.inverse_link(before))
        rises = (task.row_losses(sample.label, after) - losses) / mean_loss
        rise = metrics.mean_with_error(rises, sample.weight)
        found.append(Importance(name, features, metrics.mean(changes, sample.weight), rise))
    return sorted(found, key=lambda entry: -entry.logit_change), sample.rows
