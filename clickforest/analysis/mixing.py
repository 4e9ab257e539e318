"""Rows put together from the features of other rows, and the Shapley values that come of them."""

from collections.abc import Callable

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema

Logits = Callable[[Encoded], np.ndarray]
_CELLS = 2_000_000  # ids, values and list items in one call of the model


class Mixer:
    """A part is one feature, or several parallel histories, which only make sense together."""

    def __init__(self, schema: Schema) -> None:
        together = {name: names for names in schema.timelines for name in names}
        self.parts = list(dict.fromkeys(tuple(together.get(n, [n])) for n in schema.features))
        self.names = [" + ".join(part) for part in self.parts]
        groups = (schema.singles, schema.values, schema.lists)
        self._owners = [np.empty(len(group), np.intp) for group in groups]
        for number, part in enumerate(self.parts):
            for name in part:
                for owners, slots in zip(self._owners, schema.slots[name], strict=True):
                    owners[slots] = number

    def mixed(self, pool: Encoded, donors: np.ndarray) -> Encoded:
        """`donors` [rows, parts] has the row of `pool` that each part is taken from."""
        ids, values, spans = (
            array[donors[:, owners], np.arange(len(owners))]
            for array, owners in zip(pool, self._owners, strict=False)
        )
        return Encoded(ids, values, spans, pool.items)

    def shapley(self, logits: Logits, pool: Encoded, rows: int) -> np.ndarray:
        """[rows, parts] for the first `rows` of `pool`, against its other rows as the background.

        Each background row turns into the row one part at a time, in a random order and in its
        reverse. So the sum is always exact, and each value is if parts only interact in pairs.
        """
        parts, background = len(self.parts), np.arange(rows, len(pool.ids))
        ranks = np.random.default_rng(0).random((len(background), parts)).argsort(axis=1)
        ranks, background = np.vstack([ranks, parts - 1 - ranks]), np.tile(background, 2)
        width = sum(map(len, self._owners)) + len(pool.items) // len(pool.ids)
        at_once = max(_CELLS // (width * (parts + 1)), 1)
        walks, total = rows * len(background), np.zeros((rows, parts))
        for start in range(0, walks, at_once):
            row, walk = np.divmod(np.arange(start, min(start + at_once, walks)), len(background))
            turned = ranks[walk, None, :] < np.arange(parts + 1)[:, None]
            donors = np.where(turned, row[:, None, None], background[walk, None, None])
            path = logits(self.mixed(pool, donors.reshape(-1, parts))).reshape(len(row), -1)
            np.add.at(total, row, np.take_along_axis(np.diff(path), ranks[walk], axis=1))
        return total / len(background)
