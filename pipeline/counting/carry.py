"""Carries an earlier forest's counts over to a warm start."""

import numpy as np

from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.counting.totals import Counts, Totals

_REMEMBERED_LOGS = 5
_LEAST_COUNT = 0.05


def carried(table: CountTable, then: Smoothing, rows: float, now: Smoothing, new: int) -> Counts:
    """The counts of `rows` rows, faded to make room for `new` ones, and at today's mean label.

    They fade by the share that the new rows have of a few such logs or, if that is more, of the
    earlier rows. So a small log does not wipe out what a large one counted.
    """
    kept = np.exp(-new / max(rows, _REMEMBERED_LOGS * new))
    combinations, priors, totals = [], [], []
    for combination, prior, keys, columns in table.entries():
        count, labels = then.decode(columns, prior) * kept
        if now.task.has_classes:
            odds = now.mean * (1 - then.mean) / (then.mean * (1 - now.mean))
            clicks = labels.clip(0, count)
            labels = count * odds * clicks / (odds * clicks + count - clicks + 1e-30)
        else:
            labels += count * (now.mean - then.mean)
        alive = count >= _LEAST_COUNT
        combinations.append(combination)
        priors.append(prior)
        totals.append(Totals(keys[alive], np.array([count[alive], labels[alive]])))
    return Counts((), combinations, priors, totals, now, rows * kept)
