"""How much each feature matters, by giving every row another row's value of it."""

from typing import NamedTuple

import numpy as np

from clickforest.analysis.mixing import Mixer
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples
from clickforest.report.heldout import Estimate, mean

_FEWEST_ROWS, _MOST_ROWS = 100, 20_000
_WORK = 4e8  # columns filled and tree levels walked, in all


class Importance(NamedTuple):
    name: str
    features: tuple[str, ...]
    movement: float
    """The mean absolute change of the logit. Having no label in it, it is steady on few rows."""
    harm: Estimate
    """The rise of the loss, as a share of the loss."""


def importances(
    schema: Schema, examples: Examples, score: Score, task: Task, row_work: float
) -> tuple[list[Importance], int]:
    """The largest first, and the number of rows used, which falls as a row's work rises."""
    mixer, random = Mixer(schema), np.random.default_rng(0)
    affordable = int(np.clip(_WORK / (row_work * len(mixer.parts)), _FEWEST_ROWS, _MOST_ROWS))
    some = examples.take(random.permutation(examples.rows)[:affordable])
    before = score(some.encoded)
    losses = task.row_losses(some.label, before)
    unit, found = metrics.mean(losses, some.weight) or 1, []
    rows = np.arange(some.rows)
    donors = np.repeat(rows[:, None], len(mixer.parts), axis=1)
    for number, (name, part) in enumerate(zip(mixer.names, mixer.parts, strict=True)):
        donors[:, number] = np.roll(rows, 1)  # the rows are in a random order
        after = score(mixer.mixed(some.encoded, donors))
        donors[:, number] = rows
        moved = np.abs(task.inverse_link(after) - task.inverse_link(before))
        harm = (task.row_losses(some.label, after) - losses) / unit
        found.append(
            Importance(name, part, metrics.mean(moved, some.weight), mean(harm, some.weight))
        )
    return sorted(found, key=lambda entry: -entry.movement), some.rows
