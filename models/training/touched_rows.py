"""Finds the table rows that a batch touches, in compiled code that lets other threads run."""

import threading
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.runtime import jit
from clickforest.runtime.errors import UserError

_AHEAD = 48  # ids; about as many as pass while one entry of `places` comes from memory


@jit.compiled
def _items_by_field(spans: np.ndarray, items: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The rows' items, one list field after another. Fills `lengths` [list fields, rows]."""
    rows, fields, _ = spans.shape
    for field in range(fields):
        for row in range(rows):
            lengths[field, row] = len(items[spans[row, field, 0] : spans[row, field, 1]])
    found, done = np.empty(lengths.sum(), np.int32), 0
    for field in range(fields):
        for row in range(rows):
            source, target = items[spans[row, field, 0] :], found[done:]
            for i in range(lengths[field, row]):
                target[i] = source[i]
            done += lengths[field, row]
    return found


@jit.routine
def _renumber(
    sources: tuple[np.ndarray, ...],
    targets: tuple[np.ndarray, ...],
    places: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Lists the sources' distinct ids in `rows`, and writes each id's place there to the targets.

    Gives their number, or -1 if an id is outside the table. `places` has an entry for each table
    row, and is all zeros before and after. Indices are unsigned, as Numba wraps signed ones.
    """
    count, one, inside = np.uint64(0), np.uint64(1), True
    for part in range(len(sources)):
        ids, target = sources[part], targets[part]
        for i in range(len(ids)):
            jit.prefetch(places, np.uint32(ids[np.uint64(min(i + _AHEAD, len(ids) - 1))]))
            row = np.uint32(ids[i])
            if row >= len(places):
                inside = False
                break
            rows[count] = row  # kept only if the id is new, which spares a branch
            place = np.uint64(places[row])
            count += np.uint64(place == 0)
            place = place if place else count
            places[row] = place
            target[i] = place - one
    for row in rows[:count]:
        places[np.uint64(row)] = 0
    return jit.as_int(count) if inside else -1


def _aligned_like(ids: np.ndarray) -> np.ndarray:
    """An empty uint32 array that starts on a cache line, so that a tensor can share its memory."""
    memory = np.empty(ids.nbytes + jit.CACHE_LINE, np.uint8)
    return np.ndarray(ids.shape, np.uint32, memory, -memory.ctypes.data % jit.CACHE_LINE)


class Renumbered(NamedTuple):
    rows: np.ndarray
    """int64: the table rows, each once."""
    ids: np.ndarray
    """uint32 [rows, single fields]: places in `rows`."""
    lists: tuple[tuple[np.ndarray, np.ndarray], ...]
    """Each list field's lengths and its items' places, both uint32."""


class Renumbering(threading.local):
    """Each thread that calls it gets scratch space of four bytes a table row."""

    def __init__(self, table_rows: int) -> None:
        self.places = np.zeros(table_rows, np.uint32)

    def __call__(self, encoded: Encoded) -> Renumbered:
        lengths = np.empty(encoded.spans.shape[1::-1], np.uint32)
        items = np.zeros(0, np.int32)
        if len(lengths):
            items = _items_by_field(jit.frozen(encoded.spans), jit.frozen(encoded.items), lengths)
        ids, item_places = _aligned_like(encoded.ids), items.view(np.uint32)
        rows = np.empty(ids.size + len(items), np.int64)
        sources = jit.frozen(encoded.ids.ravel()), jit.frozen(items)
        count = _renumber(sources, (ids.ravel(), item_places), self.places, rows)
        if count < 0:
            raise UserError("the records hold an id that their schema lacks; prepare them again")
        by_field = np.split(item_places, lengths.sum(axis=1).cumsum()) if len(lengths) else []
        return Renumbered(rows[:count], ids, tuple(zip(lengths, by_field, strict=False)))
