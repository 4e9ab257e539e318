"""The ids of the latest events, by which a retry is known."""

import numpy as np

from clickforest.pipeline.events import index
from clickforest.runtime.jit import routine

GENERATION = (1 << 20) - 1
"""At least so many are remembered, and at most twice as many."""


class SeenIds:
    def __init__(self, ids: np.ndarray | None = None) -> None:
        self._older, self._newer, self._count = index.with_room(0), index.with_room(GENERATION), 0
        if ids is not None:
            self.add(ids)

    def add(self, ids: np.ndarray) -> np.ndarray:
        """A mask of those that are new. The id 0 stands for none, and is always new."""
        is_new, done = np.ones(len(ids), bool), 0
        while done < len(ids):
            if self._count == GENERATION:
                self._older, self._newer, self._count = self._newer, index.with_room(GENERATION), 0
            some = slice(done, done + GENERATION - self._count)
            self._count = _add(self._older, self._newer, self._count, ids[some], is_new[some])
            done = some.stop
        return is_new

    def ids(self) -> np.ndarray:
        """The oldest first."""
        return np.append(index.keys_in(self._older), index.keys_in(self._newer))


@routine
def _add(
    older: np.ndarray, newer: np.ndarray, count: int, ids: np.ndarray, is_new: np.ndarray
) -> int:
    for i in range(len(ids)):
        if ids[i]:
            is_old = index.find(older, ids[i]) != index.ABSENT
            is_new[i] = not is_old and index.find_or_add(newer, ids[i], count) == count
            count += is_new[i]
    return count
