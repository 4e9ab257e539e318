"""Chooses the columns for the trees that learn from the labels, with quick trial forests."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clickforest.models.forest import blend
from clickforest.models.forest.label_trees import (
    LabelFitting,
    LabelTrees,
    trusted_columns,
)
from clickforest.pipeline.counting import keys, search
from clickforest.pipeline.counting.keys import Combination
from clickforest.pipeline.counting.log import TrainingLog
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples
from clickforest.runtime import progress

_TRIAL_TREES, _TRIAL_RATE = 30, 0.25
_CARRIED_SHARE = 0.75  # of the combinations, so that new ones can always come in


class LabelColumns(NamedTuple):
    combinations: list[Combination] | None
    """None for a forest without counts."""
    embeddings: np.ndarray
    """Columns of the stack."""
    fold_field: int | None = None
    """As in `TrainingLog`."""


def choose(
    fitting: LabelFitting, form: str, network_logits: np.ndarray, earlier: Counts | None
) -> LabelColumns:
    """`network_logits` are those of the forest's other side, on the validation rows."""
    records, valid = fitting.log.records, fitting.valid
    if form == "paper":
        stacked = len(records.schema.fields) * fitting.stack.table.shape[1]
        return LabelColumns(None, np.arange(stacked))
    assert valid
    log, task = fitting.log.only_first(), records.task
    log.fold_field = log.field_that_splits(valid)
    trial, trees = replace(fitting, log=log), min(fitting.options.trees, _TRIAL_TREES)

    def valid_logits(labelled: LabelTrees) -> np.ndarray:
        return blend.staged_logits(labelled, valid, [labelled.boosted])[0] - records.offset

    def blended(logits: np.ndarray) -> np.ndarray:
        first, second = blend.weights(network_logits, logits, valid, task)
        logits = first * network_logits + second * logits
        return task.calibration(logits, valid.label, valid.weight)(logits)

    with progress.stage("Choosing what to count"):
        ids = np.hstack([keys.ids_of(log.sources, rows.encoded) for rows in (log.first, valid)])
        mean_logit = task.inverse_link(np.full(log.first.rows, records.manifest.mean))
        unexplained = _residuals(log, valid, ids, mean_logit, np.zeros(valid.rows))
        usable = search.usable_sources(unexplained)
        singles = search.single_ids(log.sources, usable)
        counts, embeddings = log.count(singles), np.zeros(0, int)
        plain = trial.fit(counts, embeddings, trees, _TRIAL_RATE)
        logits = valid_logits(plain)
        unexplained = _residuals(log, valid, ids, plain.first_logits, logits)
        room = search.MOST_COMBINATIONS - len(singles)
        found = search.combinations(unexplained, log.sources, usable, room)
        trusted = trusted_columns(fitting.stack, records)
        if form == "blend" and len(trusted) and trees:
            other_logits = valid_logits(trial.fit(counts, trusted, trees, _TRIAL_RATE))
            if _gains(blended(other_logits), blended(logits), valid, task):
                embeddings = trusted
    carried = earlier.combinations if earlier else []
    carried = carried[: int(_CARRIED_SHARE * search.MOST_COMBINATIONS)]
    carried = [combination for combination in carried if set(combination) <= set(usable)]
    combinations = list(dict.fromkeys([*singles, *carried, *found]))
    return LabelColumns(combinations[: search.MOST_COMBINATIONS], embeddings, log.fold_field)


def _gains(logits: np.ndarray, other: np.ndarray, valid: Examples, task: Task) -> bool:
    """By a paired test, since more columns cost accuracy where they do not help."""
    losses = [task.row_losses(valid.label, task.link(each)) for each in (other, logits)]
    gain = metrics.mean_with_error(losses[0] - losses[1], valid.weight, valid.group)
    return gain.value > 2 * gain.error


def _residuals(
    log: TrainingLog, valid: Examples, ids: np.ndarray, logits: np.ndarray, held_out: np.ndarray
) -> search.Residuals:
    """The validation rows' logits are moved to their own mean label, which may be another."""
    task, train = log.records.task, log.first
    mean = float(np.average(valid.label, weights=valid.weight + 1e-30))
    held_out = task.with_mean(1.0, mean, held_out, valid.weight)(held_out)
    scores = task.link(np.append(logits, held_out))
    weight = np.append(log.weight(train), log.weight(valid))
    residual = weight * (np.append(train.label, valid.label) - scores)
    return search.Residuals(ids, residual, weight * task.curvature(scores), train.rows)
