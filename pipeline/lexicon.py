"""Every vocabulary of a job in one hash table of plain arrays, which workers can map and share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.errors import UserError
from clickforest.pipeline.native import (
    as_int,
    buffers,
    compiled,
    distinct,
    from_buffers,
    frozen,
    routine,
)
from clickforest.pipeline.tokens import HASH_FACTOR, fingerprint

# The first two rows of every block. Padding has no row: lists are ragged.
MISSING, UNKNOWN, RESERVED = 0, 1, 2


class Block(NamedTuple):
    """A run of rows in the embedding table."""

    first: int
    size: int
    hashed: bool = False


class Lexicon(NamedTuple):
    data: np.ndarray
    """The tokens' bytes."""
    offsets: np.ndarray
    """Where each table row's token lies in `data`; rows without a token are empty."""
    slots: np.ndarray
    """Open addressing: 32 bits of hash above the table row, or 0 if free."""

    @classmethod
    def build(cls, rows: int, vocabularies: Iterable[tuple[Block, pa.Array]]) -> "Lexicon":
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
        return _find_all(self, *block, *buffers(values))[index]


@routine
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


@routine
def find(
    lexicon: Lexicon, first: int, size: int, hashed: bool, text: np.ndarray, start: int, end: int
) -> int:
    """The table row of the token text[start:end] in the block (first, size, hashed)."""
    if start == end:
        return first + MISSING
    key = fingerprint(text, start, end)
    if hashed:
        return first + RESERVED + as_int(key >> np.uint64(32)) % (size - RESERVED)
    data, offsets, slots = lexicon
    key = _mixed(key, first)
    mask = np.uint64(len(slots) - 1)
    at = key & mask
    while slots[at]:
        row = as_int(slots[at] & np.uint64(0xFFFFFFFF))
        if (slots[at] ^ key) >> np.uint64(32) == 0 and first <= row < first + size:
            stored = offsets[row]
            if offsets[row + 1] - stored == end - start:
                i = 0
                while i < end - start and data[np.uint64(stored + i)] == text[np.uint64(start + i)]:
                    i += 1
                if i == end - start:
                    return row
        at = (at + np.uint64(1)) & mask
    return first + UNKNOWN


@compiled
def _find_all(
    lexicon: Lexicon, first: int, size: int, hashed: bool, text: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    rows = np.empty(len(bounds) - 1, np.int32)
    for i in range(len(rows)):
        rows[i] = find(lexicon, first, size, hashed, text, bounds[i], bounds[i + 1])
    return rows
