"""Finds training rows that must share a fold: those of one item, or copies of one row."""

import numpy as np

from clickforest.pipeline.counting import search
from clickforest.pipeline.counting.log import Folding, TrainingLog, ids_in
from clickforest.pipeline.counting.totals import FOLDS
from clickforest.pipeline.stored.records import Examples

_REPEATS = (0.01, 0.8)  # of the rows; with more, the log just has few distinct ones
_FEWEST_TELLING = 10  # repeats with an unusual label, such as a click
_DOUBLED = 0.1  # of the disagreement that chance gives two rows


def folding_for(log: TrainingLog, valid: Examples) -> Folding:
    train = log.first
    slots = list(range(train.encoded.ids.shape[1]))
    coverages = {slot: _coverage_of_items(train, valid, slot) for slot in slots}
    mostly_new = [slot for slot in slots if coverages[slot] < search.LEAST_COVERAGE]
    doubled = _has_doubled_rows(train, slots, log.parts)
    if mostly_new:
        return Folding([min(mostly_new, key=coverages.__getitem__)], doubled)
    return Folding(slots, True) if doubled else Folding()


def _coverage_of_items(train: Examples, valid: Examples, slot: int) -> float:
    """It is low where ids recur in training but are new in validation rows, as articles are.
    Other counts would then stand in for that id. NaN for a field that cannot fill the folds."""
    own, held_out = (ids_in(rows.encoded, [slot]) for rows in (train, valid))
    if np.unique(own, return_counts=True)[1].max() > train.rows / FOLDS:
        return np.nan
    return search.coverage(np.append(own, held_out), train.rows)


def _has_doubled_rows(train: Examples, slots: list[int], parts: int) -> bool:
    """Whether rows with equal ids nearly always have equal labels, as if logged twice."""
    row_keys = ids_in(train.encoded, slots)
    order = np.argsort(row_keys, kind="stable")
    label, repeats = train.label[order], np.diff(row_keys[order]) == 0
    if not _REPEATS[0] / parts * train.rows < repeats.sum() < _REPEATS[1] * train.rows:
        return False
    telling = np.count_nonzero(label[1:][repeats] != np.median(label))
    disagreement = np.mean(np.diff(label)[repeats] ** 2)
    return bool(telling >= _FEWEST_TELLING and disagreement < _DOUBLED * 2 * label.var())
