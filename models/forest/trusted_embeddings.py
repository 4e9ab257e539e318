"""Finds the embeddings that trees may use when they learn from the labels.

The network has trained on those labels, so a rare id's embedding gives its rows' labels away.
That of an id with many clicks does not.
"""

from dataclasses import replace

import numpy as np

from clickforest.models.counts import weighing
from clickforest.models.forest import blend
from clickforest.models.forest.label_trees import LabelFitting
from clickforest.pipeline.counting.keys import Combination
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.stored.records import Records
from clickforest.serving.forest.stack import Stack

NONE = np.zeros(0, int)
_CLICKS_PER_ID = 50
_COLUMNS_PER_FIELD, _MOST_COLUMNS = 4, 64
_TRIAL_TREES, _TRIAL_RATE = 30, 0.25
_CLEARLY = 2.0  # standard errors; more columns cost accuracy where they do not help


def candidates(stack: Stack, records: Records) -> np.ndarray:
    """For each field with many clicks per id, the stack's columns in which its rows vary most."""
    schema, size, rate = records.schema, stack.table.shape[1], records.manifest.mean
    clicks = records.rows["train"] * (min(rate, 1 - rate) if records.task.has_classes else 0.25)
    found = []
    for place, field in enumerate([*schema.singles, *schema.lists]):
        first, ids, _ = schema.block(field.name)
        if clicks >= _CLICKS_PER_ID * ids and not field.feature.holds_numbers:
            spread = stack.table[first : first + ids].std(axis=0)
            found += list(place * size + np.argsort(-spread)[:_COLUMNS_PER_FIELD])
    return np.array(found[:_MOST_COLUMNS], int)


def choose(
    fitting: LabelFitting, combinations: list[Combination], other_side: np.ndarray
) -> np.ndarray:
    """The candidates, if a quick forest with them blends better on validation rows than one
    without. `other_side` has the logits to blend with."""
    valid, task = fitting.valid, fitting.log.records.task
    found, trees = candidates(fitting.stack, fitting.log.records), fitting.options.most_trees
    if valid is None or not len(found) or not trees:
        return NONE
    trial = replace(fitting, log=fitting.log.only_first())
    counts = trial.log.count(combinations)

    def losses(embeddings: np.ndarray) -> np.ndarray:
        label_side = trial.fit(counts, embeddings, min(trees, _TRIAL_TREES), _TRIAL_RATE)
        [own] = blend.staged_logits(label_side, valid, [label_side.boosted])
        first, second = weighing.weights(other_side, own, valid, task)
        logits = first * other_side + second * own
        logits = task.calibration(logits, valid.label, valid.weight)(logits)
        return task.row_losses(valid.label, task.link(logits))

    gain = metrics.mean_with_error(losses(NONE) - losses(found), valid.weight, valid.group)
    return found if gain.value > _CLEARLY * gain.error else NONE
