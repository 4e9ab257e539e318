"""Carries an earlier forest's counts over to a warm start."""

import numpy as np

from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.counting.totals import Counts, Totals

_REMEMBERED_LOGS = 5
_LEAST_COUNT = 0.05


def carried(
    table: CountTable, old: Smoothing, old_rows: float, new: Smoothing, new_rows: int
) -> Counts:
    """The old counts, faded to make room for the new rows, and moved to their mean label.

    They fade by the share that the new rows have of a few such logs or, if that is more, of the
    earlier rows. So a small log does not wipe out what a large one counted.
    """
    kept = np.exp(-new_rows / max(old_rows, _REMEMBERED_LOGS * new_rows))
    combinations, priors, totals = [], [], []
    for combination, prior, keys, columns in table.entries():
        count, labels = old.decode(columns, prior) * kept
        if new.task.has_classes:
            odds = new.mean * (1 - old.mean) / (old.mean * (1 - new.mean))
            clicks = labels.clip(0, count)
            labels = count * odds * clicks / (odds * clicks + count - clicks + 1e-30)
        else:
            labels += count * (new.mean - old.mean)
        alive = count >= _LEAST_COUNT
        combinations.append(combination)
        priors.append(prior)
        totals.append(Totals(keys[alive], np.array([count[alive], labels[alive]])))
    return Counts((), combinations, priors, totals, new, old_rows * kept)
