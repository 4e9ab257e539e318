"""Rows after their features are applied: what networks and the forest both take."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.values.arrays import gather_spans
from clickforest.runtime import jit


class Encoded(NamedTuple):
    ids: np.ndarray
    """int32 [rows, single fields]: rows of the embedding table."""
    values: np.ndarray
    """float32 [rows, values]."""
    spans: np.ndarray
    """int64 [rows, list fields, 2]: where each list starts and ends in `items`."""
    items: np.ndarray
    """int32: the table rows of all the lists' items."""
    hashes: np.ndarray
    """uint32, like `ids`: a hash of each token that no vocabulary has, and 0 for the others.
    Such tokens share a table row, but are counted apart."""

    @classmethod
    def of(
        cls,
        ids: np.ndarray,
        values: np.ndarray,
        lists: Sequence[tuple[np.ndarray, np.ndarray]],
        hashes: np.ndarray | None = None,
    ) -> "Encoded":
        """`lists` has each list field's lengths and items; a single length is for all rows."""
        spans, start = np.empty((len(ids), len(lists), 2), np.int64), 0
        for slot, (lengths, items) in enumerate(lists):
            spans[:, slot, 1] = start + lengths.cumsum()
            spans[:, slot, 0] = spans[:, slot, 1] - lengths
            start += len(items)
        all_items = np.concatenate([np.zeros(0, np.int32), *(items for _, items in lists)])
        hashes = np.zeros(ids.shape, np.uint32) if hashes is None else hashes
        return cls(ids, values, spans, all_items, hashes)

    @classmethod
    def concat(cls, parts: Sequence["Encoded"]) -> "Encoded":
        shifts = np.cumsum([0, *(len(part.items) for part in parts)])
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate(
                [part.spans + shift for part, shift in zip(parts, shifts, strict=False)]
            ),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.hashes for part in parts]),
        )

    def take(self, rows: np.ndarray | slice) -> "Encoded":
        ids, values, spans, items, hashes = self
        return Encoded(ids[rows], values[rows], spans[rows], items, hashes[rows])

    def compact(self) -> "Encoded":
        """Without the items that none of its rows has."""
        return Encoded.of(self.ids, self.values, self.lists(), self.hashes)

    def frozen(self) -> "Encoded":
        """As compiled code takes it."""
        return Encoded(*map(jit.frozen, self))

    def lists(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each list field's lengths and items."""
        lengths = self.spans[:, :, 1] - self.spans[:, :, 0]
        return [
            (sizes.astype(np.int32), self.items[gather_spans(starts, sizes)])
            for starts, sizes in zip(self.spans[:, :, 0].T, lengths.T, strict=True)
        ]


Score = Callable[[Encoded], np.ndarray]
"""A model, as a function from rows to their scores."""
