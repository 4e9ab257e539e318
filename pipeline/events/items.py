"""The ids in a state's histories, each stored once and known by a number."""

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import index, keys
from clickforest.pipeline.values.arrays import buffers, distinct, from_buffers, grown
from clickforest.pipeline.values.tokens import copy, fingerprint
from clickforest.runtime.jit import routine

_INDEX_BYTES = 56  # for an id, on average


class Items:
    def __init__(self) -> None:
        self.count, self._slots = 0, index.with_room(0)
        self.data, self.offsets = np.zeros(64, np.uint8), np.zeros(64, np.int64)

    @property
    def nbytes(self) -> int:
        return int(self.offsets[self.count]) + _INDEX_BYTES * self.count

    def add(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """float64 [ids, 2]: each one's number, or -1 if it is blank, and a hash of it."""
        most = self.count + len(offsets)
        if most > index.room(self._slots):
            self._slots = index.of(index.keys_in(self._slots), most)
        self.offsets = grown(self.offsets, most)
        self.data = grown(self.data, self.offsets[self.count] + offsets[-1] - offsets[0])
        out = np.empty((len(offsets) - 1, 2))
        self.count = _add(self._slots, self.data, self.offsets, self.count, data, offsets, out)
        return out

    def add_column(self, ids: pa.Array) -> np.ndarray:
        values, places = distinct(ids)
        return self.add(*buffers(values))[places]

    def take(self, numbers: np.ndarray) -> pa.Array:
        """Dictionary-encoded."""
        coded = pa.array(numbers, pa.int32()).dictionary_encode()
        every = from_buffers(self.data, self.offsets[: self.count + 1])
        return pa.DictionaryArray.from_arrays(coded.indices, every.take(coded.dictionary))


@routine
def _add(
    slots: np.ndarray,
    stored: np.ndarray,
    ends: np.ndarray,
    count: int,
    data: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> int:
    for i in range(len(out)):
        key = keys.with_id(keys.START, fingerprint(data, offsets[i], offsets[i + 1]))
        number = index.find_or_add(slots, key, count) if key else index.ABSENT
        if number == count:
            ends[count + 1] = copy(data, offsets[i], offsets[i + 1], stored, ends[count])
            count += 1
        out[i, 0], out[i, 1] = number, key >> np.uint64(12)
    return count
