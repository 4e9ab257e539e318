"""Sums of tree outputs, by two routes that never branch on the data.

A few rows *walk*: ABREAST trees descend side by side for a fixed number of steps, and a leaf leads
to itself. Many rows *replay* each tree's splits in the order they were made, all rows at once in
vector registers. Both add doubles in the trees' order, so a row gets the same bits from either.

The tables are one uint32 array, because each argument adds to the cost of a call: a header, an
entry per tree, and then 8-byte records (uint16 column, uint16 link, 32-bit threshold).

- To walk, go from record i to `i + link + (x[column] > threshold)`, comparing `sort_key`s.
- To replay, record `FIRST_SPLIT + k` moves rows above its float32 from leaf `link` to leaf k.
- Record i's leaf value is double `VALUES + i`, and uint16 `NAN_SIDES + i` is 1 if NaN goes right.

Nothing here checks a bound: `Trees` makes the tables, from arrays that it has checked.
Indexes are unsigned because Numba tests every signed one for wrap-around.
"""

import math
from typing import Any

import numpy as np
from numba import carray, njit, types
from numba import uint64 as u64
from numba.extending import register_jitable

from clickforest.serving.forest.lanes import (
    LANES,
    STACK_WORDS,
    float64_at,
    replay_splits,
    stack_words,
    uint16_at,
    uint64_at,
)

BLOCK = LANES
# A step waits a dozen cycles for its loads, and the steps of other trees fill that time.
ABREAST = 12

TREES, VALUES, NAN_SIDES, REPLAY_FROM, LOGISTIC, HEADER = range(6)
ROOT, DEPTH, FIRST_SPLIT, LEAVES, ENTRY = range(5)

_CACHE_LINE = 64

# Writable arrays convert to read-only ones, so one compilation serves both.
_SIGNATURE = types.void(
    types.Array(types.uint32, 1, "C", readonly=True),
    types.Array(types.float32, 2, "C", readonly=True),
    types.float64[::1],
)

_inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@register_jitable
def sort_key(bits: Any) -> Any:
    """From a float32's bits, signed, 32 bits that sort as it does. Integers compare sooner."""
    return bits ^ (bits >> 31 | -(1 << 31))


@_inlined
def _entry(tables: np.ndarray, tree: int, word: int) -> int:
    return u64(tables[u64(HEADER + ENTRY * tree + word)])


@_inlined
def _fill_keys(keys: np.ndarray, x: np.ndarray, row: int) -> None:
    # In the upper half of a word, like a record's threshold: a whole record compares with it.
    for column in range(len(keys)):
        keys[column] = sort_key(np.float32(x[u64(row), column]).view(np.int32)) << 32


@_inlined
def _link(record: Any) -> int:
    return u64(np.uint32(record)) >> u64(16)


@_inlined
def _step(tables: np.ndarray, keys: np.ndarray, node: int) -> int:
    record = uint64_at(tables, node)
    return node + _link(record) + u64(record < keys[np.uint16(record)])


@_inlined
def _four_roots(tables: np.ndarray, tree: int) -> tuple[int, ...]:
    a, b = _entry(tables, tree, ROOT), _entry(tables, tree + 1, ROOT)
    return a, b, _entry(tables, tree + 2, ROOT), _entry(tables, tree + 3, ROOT)


@_inlined
def _four_steps(tables: np.ndarray, keys: np.ndarray, nodes: tuple[int, ...]) -> tuple[int, ...]:
    a, b = _step(tables, keys, nodes[0]), _step(tables, keys, nodes[1])
    return a, b, _step(tables, keys, nodes[2]), _step(tables, keys, nodes[3])


@njit
def _walk(tables: np.ndarray, keys: np.ndarray) -> float:
    """The nodes stay in registers because they are tuples, and this function is not inlined."""
    values = u64(tables[VALUES])
    total = 0.0
    for tree in range(0, tables[TREES], ABREAST):
        a, b = _four_roots(tables, tree), _four_roots(tables, tree + 4)
        c = _four_roots(tables, tree + 8)
        for _ in range(_entry(tables, tree, DEPTH)):
            a, b = _four_steps(tables, keys, a), _four_steps(tables, keys, b)
            c = _four_steps(tables, keys, c)
        for leaf in a + b + c:
            total += float64_at(tables, values + leaf)
    return total


@_inlined
def _replay(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    rows, columns = x.shape
    memory = np.zeros(columns * BLOCK + _CACHE_LINE, np.float32)
    cells = memory[(_CACHE_LINE - np.int64(memory.ctypes.data) % _CACHE_LINE) // 4 :]
    leaves = np.empty(BLOCK, np.uint16)
    for column in range(columns):
        for row in range(rows):
            cells[u64(column * BLOCK + row)] = x[row, column]
    for row in range(rows):
        out[row] = 0
    for tree in range(tables[TREES]):
        first = _entry(tables, tree, FIRST_SPLIT)
        replay_splits(tables, first, _entry(tables, tree, LEAVES), cells, leaves)
        values = tables[VALUES] + first
        for row in range(rows):
            out[row] += float64_at(tables, values + leaves[row])


@njit(_SIGNATURE, nogil=True, cache=True)
def add_trees(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Write the raw sum of each row of `x` to `out`: at most BLOCK rows, free of NaN."""
    if len(x) >= tables[REPLAY_FROM]:
        _replay(tables, x, out)
    else:
        width = x.shape[1]
        keys = carray(stack_words(), width) if width <= STACK_WORDS else np.empty(width, np.uint64)
        for row in range(len(x)):
            _fill_keys(keys, x, row)
            out[row] = _walk(tables, keys)


@njit(_nrt=True)
def _walk_with_nan(tables: np.ndarray, x: np.ndarray, row: int) -> float:
    keys = np.empty(x.shape[1], np.uint64)
    _fill_keys(keys, x, row)
    total = 0.0
    for tree in range(tables[TREES]):
        node = _entry(tables, tree, ROOT)
        for _ in range(_entry(tables, tree, DEPTH)):
            record = uint64_at(tables, node)
            if math.isnan(x[row, np.uint16(record)]):
                node += _link(record) + u64(uint16_at(tables, tables[NAN_SIDES] + node))
            else:
                node = _step(tables, keys, node)
        total += float64_at(tables, tables[VALUES] + node)
    return total


# Without reference counts, which cost more than a small forest: it owns no array.
@njit(_SIGNATURE, nogil=True, cache=True, _nrt=False)
def predict(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Write the prediction for each row of `x` to `out`: any number of rows, NaN allowed."""
    for start in range(0, len(x), BLOCK):
        add_trees(tables, x[start : start + BLOCK], out[start : start + BLOCK])
        for row in range(start, min(start + BLOCK, len(x))):
            has_nan = False
            for column in range(x.shape[1]):
                has_nan |= math.isnan(x[u64(row), column])
            if has_nan:
                out[row] = _walk_with_nan(tables, x, row)
            if tables[LOGISTIC]:
                out[row] = 1 / (1 + math.exp(-out[row]))


# The same without Numba's dispatch on types, for callers that have checked them.
predict_unchecked = predict.get_overload(_SIGNATURE)
