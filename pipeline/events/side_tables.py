"""The rows of a model's side tables, as plain arrays that processes can map and share."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from clickforest.pipeline.events.index import ABSENT
from clickforest.pipeline.values.arrays import gather_spans
from clickforest.runtime.errors import UserError
from clickforest.runtime.jit import frozen, inlined, routine

_TYPES = (np.uint64, np.float64, np.int64, np.uint8)


class TableRows(NamedTuple):
    """In the order of their keys, and then of their times."""

    keys: np.ndarray
    times: np.ndarray
    """From when each row holds. -inf in a table without times."""
    offsets: np.ndarray
    data: np.ndarray
    """Each row's cells, as a MessagePack list."""

    @classmethod
    def of(
        cls, keys: np.ndarray, times: np.ndarray, rows: Sequence[Sequence[object]]
    ) -> "TableRows":
        """They are not in order until they are `merged`."""
        packed = list(map(msgspec.msgpack.encode, rows))
        offsets = np.cumsum([0, *map(len, packed)])
        return cls(keys, times, offsets, np.frombuffer(b"".join(packed), np.uint8))

    @classmethod
    def merged(cls, parts: Sequence["TableRows"], mask: np.ndarray | None = None) -> "TableRows":
        """The parts' rows, or those in the mask. Of rows with one key and time, the last stays."""
        empty = cls(np.zeros(0, np.uint64), np.zeros(0), np.zeros(1, int), np.zeros(0, np.uint8))
        keys, times, _, data = map(np.concatenate, zip(empty, *parts, strict=True))
        sizes = np.concatenate([np.diff(part.offsets) for part in (empty, *parts)])
        order = np.lexsort((times, keys))
        order = order if mask is None else order[mask[order]]
        order = order[np.append(~repeats(keys[order], times[order]), True)[: len(order)]]
        places = gather_spans((sizes.cumsum() - sizes)[order], sizes[order])
        offsets = np.append(0, sizes[order].cumsum())
        return cls(*map(frozen, (keys[order], times[order], offsets, data[places])))

    def packed(self, number: int) -> memoryview:
        return self.data[self.offsets[number] : self.offsets[number + 1]].data

    def save(self, folder: Path) -> None:
        for name, array in self._asdict().items():
            np.save(folder / f"table-{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> "TableRows":
        paths = (folder / f"table-{name}.npy" for name in cls._fields)
        rows = cls(*(frozen(np.load(path, mmap_mode="r")) for path in paths))
        if not (
            tuple(array.dtype for array in rows) == _TYPES
            and rows.keys.shape == rows.times.shape == (len(rows.offsets) - 1,)
            and (rows.offsets[0], rows.offsets[-1]) == (0, len(rows.data))
            and (np.diff(rows.offsets) > 0).all()
        ):
            raise UserError("the side tables are damaged")
        return rows


def repeats(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For sorted rows: whether each equals the next."""
    return (keys[1:] == keys[:-1]) & (times[1:] == times[:-1])


NO_ROWS = TableRows.merged([])


class SideTables(NamedTuple):
    stored: TableRows
    updates: TableRows = NO_ROWS
    """Those given while serving. Their numbers go on from those of the stored rows."""

    def look_up(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each row's number, or ABSENT."""
        out = np.empty(len(keys), np.int64)
        _find_all(self, frozen(keys), frozen(times), out)
        return out

    def cells(self, numbers: np.ndarray) -> list[list[object]]:
        count = len(self.stored.keys)
        packed = (
            self.stored.packed(number) if number < count else self.updates.packed(number - count)
            for number in numbers.tolist()
        )
        return list(map(msgspec.msgpack.decode, packed))


@inlined
def _find_in(rows: TableRows, key: np.uint64, time: float) -> int:
    """The key's last row that holds from `time` or before."""
    low, size = 0, len(rows.keys)
    while size > 1:  # without a branch, which would be mispredicted half of the time
        middle = low + size // 2
        found = rows.keys[middle]
        is_not_after = found < key or (found == key and rows.times[middle] <= time)
        low, size = middle if is_not_after else low, size - size // 2
    return low if size and rows.keys[low] == key and rows.times[low] <= time else ABSENT


@inlined
def find(tables: SideTables, key: np.uint64, time: float) -> int:
    stored, update = _find_in(tables.stored, key, time), _find_in(tables.updates, key, time)
    if update == ABSENT:
        return stored
    if stored != ABSENT and tables.stored.times[stored] > tables.updates.times[update]:
        return stored
    return len(tables.stored.keys) + update


@routine
def _find_all(tables: SideTables, keys: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = find(tables, keys[row], times[row])
