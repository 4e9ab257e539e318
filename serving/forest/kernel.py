"""Sums of tree outputs, by two routes that never branch on the data.

A few rows *walk*: ABREAST trees descend side by side for a fixed number of steps, and a leaf leads
to itself. Many rows *replay* each tree's splits in the order they were made, all rows at once in
vector registers. Both add doubles in the trees' order, so a row gets the same bits from either.

The tables are one uint32 array, because each argument adds to the cost of a call: a header, an
entry per tree, and then 8-byte records (uint16 column, uint16 link, 32-bit threshold).

- To walk, go from record i to `i + link + (x[column] > threshold)`, comparing `sort_key`s.
- To replay, record `FIRST_SPLIT + k` moves rows above its float32 from leaf `link` to leaf k.
- Record i's leaf value is double `VALUES + i`. NaN counts as zero, as it does in LightGBM.

Nothing here checks a bound: `Trees` makes the tables, from arrays that it has checked.
Indexes are unsigned because Numba tests every signed one for wrap-around.
"""

import math
from typing import TypeVar

import numpy as np
from numba import carray, njit, types
from numba import uint64 as u64
from numba.extending import register_jitable

from clickforest.runtime.jit import CACHE_LINE, allocating, cached, inlined
from clickforest.serving.forest.simd.trees import (
    LANES,
    STACK_WORDS,
    TILE,
    float64_at,
    replay_splits,
    stack_words,
    transpose_tile,
    uint64_at,
)

BLOCK = LANES
# A step waits a dozen cycles for its loads, and the steps of other trees fill that time.
ABREAST = 12

TREES, VALUES, REPLAY_FROM, LOGISTIC, HEADER = range(5)
ROOT, DEPTH, FIRST_SPLIT, LEAVES, ENTRY = range(5)

_Bits = TypeVar("_Bits", np.int32, np.ndarray)

# Writable arrays convert to read-only ones, so one compilation serves both.
_SIGNATURE = types.void(
    types.Array(types.uint32, 1, "C", readonly=True),
    types.Array(types.float32, 2, "C", readonly=True),
    types.float64[::1],
)


@register_jitable
def sort_key(bits: _Bits) -> _Bits:
    """From a float32's bits, signed, 32 bits that sort as it does. Integers compare sooner."""
    return bits ^ (bits >> 31 | -(1 << 31))


@inlined
def _entry(tables: np.ndarray, tree: int, word: int) -> int:
    return u64(tables[u64(HEADER + ENTRY * tree + word)])


@inlined
def _fill_keys(keys: np.ndarray, x: np.ndarray, row: int) -> None:
    for column in range(len(keys)):
        value = x[u64(row), column]
        bits = np.float32(np.float32(0) if math.isnan(value) else value).view(np.int32)
        # In the upper half of a word, like a record's threshold: a whole record compares with it.
        keys[column] = sort_key(bits) << 32


@inlined
def _step(tables: np.ndarray, keys: np.ndarray, node: int) -> int:
    record = uint64_at(tables, node)
    link = u64(np.uint32(record)) >> u64(16)
    return node + link + u64(record < keys[np.uint16(record)])


@inlined
def _four_entries(tables: np.ndarray, tree: int, word: int) -> tuple[int, ...]:
    a, b = _entry(tables, tree, word), _entry(tables, tree + 1, word)
    return a, b, _entry(tables, tree + 2, word), _entry(tables, tree + 3, word)


@inlined
def _four_steps(tables: np.ndarray, keys: np.ndarray, nodes: tuple[int, ...]) -> tuple[int, ...]:
    a, b = _step(tables, keys, nodes[0]), _step(tables, keys, nodes[1])
    return a, b, _step(tables, keys, nodes[2]), _step(tables, keys, nodes[3])


@njit
def _walk(tables: np.ndarray, keys: np.ndarray) -> float:
    """The nodes stay in registers because they are tuples, and this function is not inlined."""
    values = u64(tables[VALUES])
    total = 0.0
    for tree in range(0, tables[TREES], ABREAST):
        a, b = _four_entries(tables, tree, ROOT), _four_entries(tables, tree + 4, ROOT)
        c = _four_entries(tables, tree + 8, ROOT)
        for _ in range(_entry(tables, tree, DEPTH)):
            a, b = _four_steps(tables, keys, a), _four_steps(tables, keys, b)
            c = _four_steps(tables, keys, c)
        for leaf in a + b + c:
            total += float64_at(tables, values + leaf)
    return total


@allocating
def _replay(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> bool:
    rows, columns = x.shape
    memory = np.empty((columns + TILE) * BLOCK + CACHE_LINE, np.float32)
    cells = memory[(CACHE_LINE - np.int64(memory.ctypes.data) % CACHE_LINE) // 4 :]
    leaves, has_nan = np.empty((4, BLOCK), np.uint16), False
    for row in range(0, rows, TILE):
        for column in range(0, columns, TILE):
            has_nan |= transpose_tile(x, row, column, cells)
    for row in range(rows):
        out[row] = 0
    values = u64(tables[VALUES])
    # Four at a time, because a split waits for the one before it in its own tree.
    for tree in range(0, tables[TREES], 4):
        firsts = _four_entries(tables, tree, FIRST_SPLIT)
        replay_splits(tables, firsts, _four_entries(tables, tree, LEAVES), cells, leaves)
        for row in range(rows):
            total = out[row]
            for i in range(4):
                total += float64_at(tables, values + firsts[i] + leaves[i, row])
            out[row] = total
    return has_nan


@allocating
def _walk_rows(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    width = x.shape[1]
    keys = carray(stack_words(), width) if width <= STACK_WORDS else np.empty(width, np.uint64)
    for row in range(len(x)):
        _fill_keys(keys, x, row)
        out[row] = _walk(tables, keys)


# Without reference counts, which cost more than a small forest: it owns no array.
@cached(_SIGNATURE, nogil=True, _nrt=False)
def predict(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Write the prediction for each row of `x` to `out`."""
    for start in range(0, len(x), BLOCK):
        block, sums = x[start : start + BLOCK], out[start : start + BLOCK]
        # A replay sends every NaN left, so a block that has one is walked after all.
        if len(block) < tables[REPLAY_FROM] or _replay(tables, block, sums):
            _walk_rows(tables, block, sums)
    for row in range(len(x) if tables[LOGISTIC] else 0):
        out[row] = 1 / (1 + math.exp(-out[row]))


# The same without Numba's dispatch on types, for callers that have checked them.
predict_unchecked = predict.get_overload(_SIGNATURE)
