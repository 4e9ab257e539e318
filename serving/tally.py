"""Counts of the ids that a scorer has seen, and of the unknown ones among them."""

import numpy as np

from clickforest.pipeline.native import routine


@routine
def count(
    ids: np.ndarray, spans: np.ndarray, items: np.ndarray, unknown: np.ndarray, tally: np.ndarray
) -> None:
    """`unknown` is each field's unknown row, just above its missing one; `tally` is [2, fields].

    Threads may lose a few counts to each other, which is cheaper than a lock.
    """
    singles = ids.shape[1]
    for row in range(len(ids)):
        for field in range(singles):
            tally[0, field] += ids[row, field] >= unknown[field]
            tally[1, field] += ids[row, field] == unknown[field]
        for slot in range(spans.shape[1]):
            tally[0, singles + slot] += spans[row, slot, 1] - spans[row, slot, 0]
            for at in range(spans[row, slot, 0], spans[row, slot, 1]):
                tally[1, singles + slot] += items[at] == unknown[singles + slot]
