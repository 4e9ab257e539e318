"""Counts of the ids that a scorer has seen, and of the unknown ones among them."""

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import UNKNOWN
from clickforest.runtime.jit import routine


class LookupCounts:
    """Threads may lose a few counts to each other, which is cheaper than a lock."""

    def __init__(self, schema: Schema) -> None:
        self._names = [field.name for field in (*schema.singles, *schema.lists)]
        self._unknown = np.array([schema.block(n).first + UNKNOWN for n in self._names], np.int32)
        self._counts = np.zeros((2, len(self._names)), np.int64)

    def add(self, encoded: Encoded) -> None:
        _count(encoded.ids, encoded.spans, encoded.items, self._unknown, self._counts)

    def by_field(self) -> dict[str, tuple[int, int]]:
        return dict(zip(self._names, zip(*self._counts.tolist(), strict=True), strict=True))


@routine
def _count(
    ids: np.ndarray, spans: np.ndarray, items: np.ndarray, unknown: np.ndarray, counts: np.ndarray
) -> None:
    """A field's unknown row lies just above its missing one."""
    singles = ids.shape[1]
    for row in range(len(ids)):
        for field in range(singles):
            counts[0, field] += ids[row, field] >= unknown[field]
            counts[1, field] += ids[row, field] == unknown[field]
        for slot in range(spans.shape[1]):
            counts[0, singles + slot] += spans[row, slot, 1] - spans[row, slot, 0]
            for at in range(spans[row, slot, 0], spans[row, slot, 1]):
                counts[1, singles + slot] += items[at] == unknown[singles + slot]
