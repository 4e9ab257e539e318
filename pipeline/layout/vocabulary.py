"""Every vocabulary of a job in one hash table of plain arrays, which workers can map and share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.values.arrays import buffers, distinct, from_buffers
from clickforest.pipeline.values.tokens import HASH_FACTOR, fingerprint
from clickforest.runtime.errors import UserError
from clickforest.runtime.jit import as_int, frozen, inlined, prefetch, routine

# The first two rows of every block. Padding has no row: lists are ragged.
MISSING, UNKNOWN, RESERVED = 0, 1, 2

# A look-up waits for memory three times, so they are queued, and then wait together.
QUEUE_SIZE = 128
LOOKUP = np.dtype([(name, "u8") for name in ("key", "start", "end", "first", "size", "place")])
_ROW = np.uint64(0xFFFFFFFF)


class Block(NamedTuple):
    """A run of rows in the embedding table."""

    first: int
    size: int
    hashed: bool = False


class VocabularyTable(NamedTuple):
    data: np.ndarray
    """The tokens' bytes."""
    offsets: np.ndarray
    """Where each table row's token lies in `data`; rows without a token are empty."""
    slots: np.ndarray
    """Open addressing: 32 bits of hash above the table row, or 0 if free."""

    @classmethod
    def build(cls, rows: int, vocabularies: Iterable[tuple[Block, pa.Array]]) -> "VocabularyTable":
        """`vocabularies` come in the order of their blocks."""
        lengths, parts, blocks = np.zeros(rows + 1, np.int64), [np.zeros(0, np.uint8)], []
        for block, tokens in vocabularies:
            data, bounds = buffers(tokens)
            lengths[block.first + RESERVED + 1 : block.first + block.size + 1] = np.diff(bounds)
            parts.append(data[bounds[0] : bounds[-1]])
            blocks.append(block)
        data, offsets = frozen(np.concatenate(parts)), frozen(np.cumsum(lengths))
        slots = np.zeros(2 << sum(block.size for block in blocks).bit_length(), np.uint64)
        for block in blocks:
            _insert(data, offsets, slots, block.first, block.size)
        return cls(data, offsets, frozen(slots))

    def check(self, rows: int) -> None:
        """Refuses arrays that could send a look-up out of bounds or round in circles."""
        data, offsets, slots = self
        if not (
            [array.dtype for array in self] == [np.uint8, np.int64, np.uint64]
            and data.ndim == slots.ndim == 1
            and offsets.shape == (rows + 1,)
            and offsets[0] == 0
            and offsets[-1] == len(data)
            and (offsets[1:] >= offsets[:-1]).all()
            and len(slots).bit_count() == 1
            and not slots.all()
        ):
            raise UserError("the vocabulary table is damaged")

    def tokens(self, block: Block) -> pa.Array:
        """The tokens of a block's rows, from RESERVED on."""
        bounds = self.offsets[block.first + RESERVED : block.first + block.size + 1]
        return from_buffers(self.data, bounds)

    def rows(self, block: Block, tokens: pa.Array) -> np.ndarray:
        """The table row of each token."""
        values, index = distinct(tokens)
        rows = np.empty(len(values), np.int32)
        _find_all(self, tuple(block), *buffers(values), rows, np.empty(QUEUE_SIZE, LOOKUP))
        return rows[index]

    def rows_and_hashes(self, block: Block, tokens: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """`rows`, and the `short_hash` of each unknown token, or 0."""
        values, index = distinct(tokens)
        rows, hashes = self.rows(block, values), np.zeros(len(values), np.uint32)
        _hash_unknown(*buffers(values), rows, block.first + UNKNOWN, hashes)
        return rows[index], hashes[index]


@inlined
def short_hash(text: np.ndarray, start: int, end: int) -> np.uint32:
    """Of a token. It is never 0."""
    return np.uint32(fingerprint(text, start, end) >> np.uint64(32) | np.uint64(1))


@routine
def _hash_unknown(
    text: np.ndarray, bounds: np.ndarray, rows: np.ndarray, unknown: int, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        if rows[i] == unknown:
            out[i] = short_hash(text, bounds[i], bounds[i + 1])


@inlined
def _mixed(hashed: np.uint64, first: int) -> np.uint64:
    mixed = (hashed ^ hashed >> np.uint64(32) ^ np.uint64(first)) * np.uint64(HASH_FACTOR)
    return mixed ^ mixed >> np.uint64(32)


@routine
def _insert(
    data: np.ndarray, offsets: np.ndarray, slots: np.ndarray, first: int, size: int
) -> None:
    mask = np.uint64(len(slots) - 1)
    for row in range(first + RESERVED, first + size):
        key = _mixed(fingerprint(data, offsets[row], offsets[row + 1]), first)
        at = key & mask
        while slots[at]:
            at = (at + np.uint64(1)) & mask
        slots[at] = key >> np.uint64(32) << np.uint64(32) | np.uint64(row)


@inlined
def enqueue(
    vocabulary_table: VocabularyTable,
    block: tuple[int, int, bool],
    text: np.ndarray,
    start: int,
    end: int,
    out: np.ndarray,
    place: int,
    queue: np.ndarray,
    waiting: int,
) -> int:
    """Has out[place] set to the table row of the token text[start:end], at the latest by `flush`.

    Gives the new number of questions that wait in the queue.
    """
    first, size, hashed = block
    key = fingerprint(text, start, end)
    if start == end:
        out[place] = first + MISSING
        return waiting
    if hashed:
        out[place] = first + RESERVED + as_int(key >> np.uint64(32)) % (size - RESERVED)
        return waiting
    lookup = queue[np.uint64(waiting)]
    lookup.key, lookup.start, lookup.end = _mixed(key, first), start, end
    lookup.first, lookup.size, lookup.place = first, size, place
    prefetch(vocabulary_table.slots, lookup.key & np.uint64(len(vocabulary_table.slots) - 1))
    return (
        waiting + 1
        if waiting + 1 < QUEUE_SIZE
        else flush(vocabulary_table, text, out, queue, waiting + 1)
    )


@inlined
def _find(vocabulary_table: VocabularyTable, text: np.ndarray, lookup: Any) -> np.uint64:
    data, offsets, slots = vocabulary_table
    one, mask, length = np.uint64(1), np.uint64(len(slots) - 1), lookup.end - lookup.start
    at = lookup.key & mask
    while slots[at]:
        row = slots[at] & _ROW
        if slots[at] ^ lookup.key <= _ROW and row - lookup.first < lookup.size:
            stored = np.uint64(offsets[row])
            if np.uint64(offsets[row + one]) - stored == length:
                i = np.uint64(0)
                while i < length and data[stored + i] == text[lookup.start + i]:
                    i += one
                if i == length:
                    return row
        at = (at + one) & mask
    return lookup.first + np.uint64(UNKNOWN)


@routine
def flush(
    vocabulary_table: VocabularyTable,
    text: np.ndarray,
    out: np.ndarray,
    queue: np.ndarray,
    waiting: int,
) -> int:
    """Does the look-ups that wait, and gives how many are left: none."""
    data, offsets, slots = vocabulary_table
    mask, last = np.uint64(len(slots) - 1), np.uint64(len(offsets) - 1)
    for i in range(waiting):
        prefetch(offsets, slots[queue[i].key & mask] & _ROW)
    for i in range(waiting):
        prefetch(data, offsets[min(slots[queue[i].key & mask] & _ROW, last)])
    for i in range(waiting):
        out[queue[i].place] = _find(vocabulary_table, text, queue[i])
    return 0


@routine
def _find_all(
    vocabulary_table: VocabularyTable,
    block: tuple[int, int, bool],
    text: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
    queue: np.ndarray,
) -> None:
    waiting = as_int(0)
    for i in range(len(out)):
        waiting = enqueue(
            vocabulary_table, block, text, bounds[i], bounds[i + 1], out, i, queue, waiting
        )
    flush(vocabulary_table, text, out, queue, waiting)
