"""Decides what to count in a log, from its first part and its validation rows."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting import folds, keys, search
from clickforest.pipeline.counting.keys import Combination
from clickforest.pipeline.counting.log import Folding, TrainingLog
from clickforest.pipeline.counting.table import COLUMNS, rate_columns
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.encoding.schema import SchemaLayout
from clickforest.pipeline.measures import sparse_linear
from clickforest.pipeline.stored.records import Examples

MOST_COMBINATIONS = 64
"""Single ids included. Each costs a look-up when a row is scored."""
_MOST_SINGLES = 40
_MOST_CARRIED = 48  # so that new ones can always come in


class Choice(NamedTuple):
    combinations: list[Combination]
    folding: Folding


def most_columns(schema: SchemaLayout) -> int:
    """Of a matrix of values and counts, with room for a copy of the counts."""
    return len(schema.values) + 2 * COLUMNS * MOST_COMBINATIONS


def choose(whole: TrainingLog, valid: Examples, earlier: Counts | None) -> Choice:
    """Each id that validation rows share, since trees have no other way to see it. Then those
    combinations that tell more than a linear model of the numbers and of the ids' own rates."""
    log, task = whole.only_first(), whole.records.task
    train, folding = log.first, folds.folding_for(whole, valid)
    log.fold(folding)
    ids = np.hstack([keys.ids_of(log.sources, rows.encoded) for rows in (train, valid)])
    constant = task.inverse_link(np.full(ids.shape[1], log.smoothing.mean))
    usable = search.usable_sources(_residuals(log, valid, ids, constant))
    singles: list[Combination] = [(s,) for s in usable if not log.sources[s].is_bucket]
    del singles[_MOST_SINGLES:]

    counts = log.count(singles)
    counted = [counts.out_of_fold(log.counted(train)), counts.columns(ids[:, train.rows :])]
    values = np.vstack([train.encoded.values, valid.encoded.values])
    x = np.hstack([values, np.vstack(counted)[:, rate_columns(len(singles))]])
    linear = sparse_linear.fit(x[: train.rows], train.label, log.weight(train), task)
    left = _residuals(log, valid, ids, sparse_linear.logits(x, linear))
    found = search.combinations(left, log.sources, usable, MOST_COMBINATIONS - len(singles))

    carried = [c for c in (earlier.combinations if earlier else []) if set(c) <= set(usable)]
    combinations = dict.fromkeys([*singles, *carried[:_MOST_CARRIED], *found])
    return Choice([*combinations][:MOST_COMBINATIONS], folding)


def _residuals(
    log: TrainingLog, valid: Examples, ids: np.ndarray, logits: np.ndarray
) -> search.Residuals:
    """The validation rows' logits are moved to their own mean label, which may be another."""
    task, train = log.records.task, log.first
    own, held_out = np.split(logits, [train.rows])
    mean = float(np.average(valid.label, weights=valid.weight + 1e-30))
    held_out = task.with_mean(1.0, mean, held_out, valid.weight)(held_out)
    scores = task.link(np.append(own, held_out))
    weight = np.append(log.weight(train), log.weight(valid))
    residual = weight * (np.append(train.label, valid.label) - scores)
    return search.Residuals(ids, residual, weight * task.curvature(scores), train.rows)
