"""Finds training rows that must share a fold, since they are alike as no later row will be."""

import numpy as np

from clickforest.pipeline.counting import search
from clickforest.pipeline.counting.log import ids_in
from clickforest.pipeline.counting.totals import FOLDS
from clickforest.pipeline.stored.records import Examples

_REPEATS = (0.01, 0.8)  # of the rows; with more, the log just has few distinct ones
_DOUBLED = 0.1  # of the disagreement that chance gives two rows


def fields_to_fold_by(train: Examples, valid: Examples) -> list[int]:
    """As `TrainingLog.fold_by` takes them."""
    slots = list(range(train.encoded.ids.shape[1]))
    coverages = {slot: _coverage_of_items(train, valid, slot) for slot in slots}
    mostly_new = [slot for slot in slots if coverages[slot] < search.LEAST_COVERAGE]
    if mostly_new:
        return [min(mostly_new, key=coverages.__getitem__)]
    return slots if _has_doubled_rows(train, slots) else []


def _coverage_of_items(train: Examples, valid: Examples, slot: int) -> float:
    """It is low where ids recur in training but are new in validation rows, as articles are.
    Other counts would then stand in for that id. NaN for a field that cannot fill the folds."""
    own, held_out = (ids_in(rows.encoded, [slot]) for rows in (train, valid))
    if np.unique(own, return_counts=True)[1].max() > train.rows / FOLDS:
        return np.nan
    return search.coverage(np.append(own, held_out), train.rows)


def _has_doubled_rows(train: Examples, slots: list[int]) -> bool:
    """Whether rows with equal ids nearly always have equal labels, as if logged twice."""
    row_keys = ids_in(train.encoded, slots)
    order = np.argsort(row_keys, kind="stable")
    repeats = np.diff(row_keys[order]) == 0
    if not _REPEATS[0] * train.rows < repeats.sum() < _REPEATS[1] * train.rows:
        return False
    disagreement = np.mean(np.diff(train.label[order])[repeats] ** 2)
    return bool(disagreement < _DOUBLED * 2 * train.label.var())
