"""Shapley values of features, from the logits of rows that mix the features of two rows."""

from collections.abc import Callable

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema

_CELLS = 2_000_000  # ids, values and list items in one call of the model


class FeatureGroups:
    """A group is one feature, or several parallel histories, which only make sense together."""

    def __init__(self, schema: Schema) -> None:
        together = {name: names for names in schema.timelines for name in names}
        self.features = list(dict.fromkeys(tuple(together.get(n, [n])) for n in schema.features))
        self.names = [" + ".join(features) for features in self.features]
        columns = (schema.singles, schema.values, schema.lists)
        self._owners = [np.empty(len(some), np.intp) for some in columns]
        """The group of each column of `Encoded`'s ids, values and spans."""
        for group, features in enumerate(self.features):
            for name in features:
                for owners, slots in zip(self._owners, schema.slots[name], strict=True):
                    owners[slots] = group

    def __len__(self) -> int:
        return len(self.features)

    def mix(self, pool: Encoded, donors: np.ndarray) -> Encoded:
        """`donors` [rows, groups] has the row of `pool` that each group is taken from."""
        single, value, many = ((donors[:, own], np.arange(len(own))) for own in self._owners)
        ids, hashes = pool.ids[single], pool.hashes[single]
        return Encoded(ids, pool.values[value], pool.spans[many], pool.items, hashes)

    def shapley(
        self, logits: Callable[[Encoded], np.ndarray], pool: Encoded, rows: int
    ) -> np.ndarray:
        """[rows, groups] for the first `rows` of `pool`, against its other rows as the background.

        Each background row turns into the row one group at a time, in a random order and in its
        reverse. So the sum is always exact, and each value is if groups only interact in pairs.
        """
        groups, background = len(self), np.arange(rows, len(pool.ids))
        ranks = np.random.default_rng(0).random((len(background), groups)).argsort(axis=1)
        ranks = np.vstack([ranks, groups - 1 - ranks])
        background = np.tile(background, 2)
        width = sum(map(len, self._owners)) + len(pool.items) // len(pool.ids)
        at_once = max(_CELLS // (width * (groups + 1)), 1)
        walks, total = rows * len(background), np.zeros((rows, groups))
        for start in range(0, walks, at_once):
            row, walk = np.divmod(np.arange(start, min(start + at_once, walks)), len(background))
            turned = ranks[walk, None, :] < np.arange(groups + 1)[:, None]
            donors = np.where(turned, row[:, None, None], background[walk, None, None])
            path = logits(self.mix(pool, donors.reshape(-1, groups))).reshape(len(row), -1)
            np.add.at(total, row, np.take_along_axis(np.diff(path), ranks[walk], axis=1))
        return total / len(background)
