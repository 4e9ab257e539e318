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

    @classmethod
    def of(
        cls, ids: np.ndarray, values: np.ndarray, lists: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> "Encoded":
        """`lists` has each list field's lengths and items; a single length is for all rows."""
        spans, start = np.empty((len(ids), len(lists), 2), np.int64), 0
        for slot, (lengths, items) in enumerate(lists):
            spans[:, slot, 1] = start + lengths.cumsum()
            spans[:, slot, 0] = spans[:, slot, 1] - lengths
            start += len(items)
        return cls(
            ids, values, spans, np.concatenate([np.zeros(0, np.int32), *(i for _, i in lists)])
        )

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
        )

    def take(self, rows: np.ndarray | slice) -> "Encoded":
        return Encoded(self.ids[rows], self.values[rows], self.spans[rows], self.items)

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
