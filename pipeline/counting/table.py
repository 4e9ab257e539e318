"""The counting features as they are stored and served: a hash table for each combination."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting import keys
from clickforest.pipeline.counting.keys import MOST_SOURCES, Combination, Source
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import SchemaLayout, mapped
from clickforest.runtime.errors import UserError
from clickforest.runtime.jit import frozen, inlined, prefetch, routine

COLUMNS = 2
"""For each combination: log(1 + count), then its smoothed label as a logit above the mean's."""
STEPS = 1024
"""A column is stored as an int16, in steps of 1 / STEPS. Both are 0 for a key never seen."""

_FILE, _SLOTS_FILE = "combinations.npy", "counts.npy"
_START, _SIZE, _PRIOR, _SOURCES = range(4)
_SLOTS_PER_KEY = 2
_LOW_HALF = np.uint64(0xFFFFFFFF)


def rate_columns(combinations: int) -> np.ndarray:
    """Those for a linear model. A new id's count would lie far outside of a frequent field's."""
    return COLUMNS * np.arange(combinations) + 1


class Entries(NamedTuple):
    """All that is stored of one combination."""

    combination: Combination
    prior: int
    """With which its labels were smoothed."""
    keys: np.ndarray
    columns: np.ndarray
    """int16 [keys, COLUMNS]."""


class CountTable(NamedTuple):
    sources: np.ndarray
    combinations: np.ndarray
    """int64: each one's first slot, number of slots and prior, then its sources, padded with -1."""
    slots: np.ndarray
    """uint64, by open addressing: the two columns above the key, or 0 if free."""

    @classmethod
    def build(cls, sources: Sequence[Source] = (), entries: Sequence[Entries] = ()) -> "CountTable":
        described = np.full((len(entries), _SOURCES + MOST_SOURCES), -1, np.int64)
        sizes = described[:, _SIZE]
        sizes[:] = [_SLOTS_PER_KEY * len(own.keys) + 1 for own in entries]
        described[:, _START] = sizes.cumsum() - sizes
        slots = np.zeros(sizes.sum(), np.uint64)
        for line, own in zip(described, entries, strict=True):
            line[_PRIOR] = own.prior
            line[_SOURCES:][: len(own.combination)] = own.combination
            words = np.column_stack([own.keys, own.columns.view(np.uint32)]).view(np.uint64)
            _insert(words.ravel(), slots[line[_START] :][: line[_SIZE]])
        return cls(keys.as_array(sources), frozen(described), frozen(slots))

    @property
    def columns(self) -> int:
        return COLUMNS * len(self.combinations)

    def names(self, schema: SchemaLayout) -> list[list[str]]:
        """Of each combination's sources."""
        sources, chosen = keys.sources_of(schema), self.combinations[:, _SOURCES:].tolist()
        return [[sources[i].name for i in line if i >= 0] for line in chosen]

    def entries(self) -> list[Entries]:
        """As `build` takes them."""
        found = []
        for start, size, prior, *sources in self.combinations.tolist():
            own = self.slots[start : start + size]
            halves = own[own != 0].view(np.uint32).reshape(-1, 2)
            combination = tuple(source for source in sources if source >= 0)
            columns = halves[:, 1:].copy().view(np.int16)
            found.append(Entries(combination, prior, halves[:, 0].copy(), columns))
        return found

    def scratch(self) -> np.ndarray:
        """A buffer for `fill_row`."""
        return np.empty(len(self.sources) + len(self.combinations), np.uint32)

    def look_up(self, rows: Encoded) -> np.ndarray:
        """float32 [rows, columns]."""
        out = np.empty((len(rows.ids), self.columns), np.float32)
        _fill_all(self, rows.frozen(), self.scratch(), out)
        return out

    def save(self, folder: Path) -> None:
        np.save(folder / _FILE, self.combinations)
        np.save(folder / _SLOTS_FILE, self.slots)

    @classmethod
    def load(cls, folder: Path, schema: SchemaLayout) -> "CountTable":
        """Refuses arrays that could send a look-up out of bounds or round in circles."""
        sources = keys.as_array(keys.sources_of(schema))
        described, slots = frozen(np.load(folder / _FILE)), mapped(folder / _SLOTS_FILE)
        if not (
            (described.dtype, slots.dtype, slots.ndim) == (np.int64, np.uint64, 1)
            and described.shape[1:] == (_SOURCES + MOST_SOURCES,)
            and (described[:, _SOURCES:] < len(sources)).all()
            and all(
                0 <= start < start + size <= len(slots) and not slots[start : start + size].all()
                for start, size in described[:, :_PRIOR].tolist()
            )
        ):
            raise UserError("the table of counts is damaged")
        return cls(sources, described, slots)


@inlined
def _home(key: np.uint32, size: int) -> np.uint64:
    """The slot at which the search for a key starts."""
    return np.uint64(key) * np.uint64(size) >> np.uint64(32)


@inlined
def _find(slots: np.ndarray, start: int, size: int, key: np.uint32) -> np.uint64:
    """The key's slot, or the free one that it would take."""
    first, at = np.uint64(start), _home(key, size)
    while slots[first + at] != 0 and slots[first + at] & _LOW_HALF != key:
        at = at + np.uint64(1) if at + np.uint64(1) < np.uint64(size) else np.uint64(0)
    return first + at


@routine
def _insert(words: np.ndarray, slots: np.ndarray) -> None:
    for word in words:
        slots[_find(slots, 0, len(slots), np.uint32(word))] = word


@inlined
def fill_row(
    table: CountTable, rows: Encoded, row: int, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Writes one row's columns. All keys are made first, so that their slots load together."""
    sources, combinations, slots = table
    keys.read_ids(sources, rows, row, scratch)
    for i in range(len(combinations)):
        state = np.uint64(0)
        for j in range(_SOURCES, _SOURCES + MOST_SOURCES):
            if combinations[i, j] >= 0:
                state = keys.mix(state, scratch[np.uint64(combinations[i, j])])
        key = scratch[np.uint64(len(sources) + i)] = keys.key_of(state)
        prefetch(slots, np.uint64(combinations[i, _START]) + _home(key, combinations[i, _SIZE]))
    for i in range(len(combinations)):
        key = scratch[np.uint64(len(sources) + i)]
        word = slots[_find(slots, combinations[i, _START], combinations[i, _SIZE], key)]
        out[np.uint64(COLUMNS * i)] = np.int16(word >> np.uint64(32)) * np.float32(1 / STEPS)
        out[np.uint64(COLUMNS * i + 1)] = np.int16(word >> np.uint64(48)) * np.float32(1 / STEPS)


@routine
def _fill_all(table: CountTable, rows: Encoded, scratch: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        fill_row(table, rows, row, scratch, out[row])
