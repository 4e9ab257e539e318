"""Sums of tree outputs, by two routes that never branch on the data.

A few rows *walk*: eight trees descend side by side for a fixed number of steps, and a leaf leads
to itself. Many rows *replay* each tree's splits in the order they were made, all rows at once in
vector registers. Both add doubles in the trees' order, so a row gets the same bits from either.

The tables are one uint32 array, because each argument adds to the cost of a call: a header, an
entry per tree, and then 8-byte records (float32 threshold, uint16 column, uint16 link).

- To walk, go from record i to `i + link + (x[column] > threshold)`.
- To replay, record `FIRST_SPLIT + k` moves rows above its threshold from leaf `link` to leaf k.
- Record i's leaf value is double `VALUES + i`, and uint16 `NAN_SIDES + i` is 1 if NaN goes right.

Nothing here checks a bound: `pack` makes the tables, from arrays that `Trees` has checked.
Indexes are unsigned because Numba tests every signed one for wrap-around.
"""

import math

import numpy as np
from numba import njit, types
from numba import uint64 as u64

from clickforest.serving.forest.lanes import LANES, float32_at, float64_at, replay_splits, uint16_at

BLOCK = LANES
ABREAST = 8

TREES, VALUES, NAN_SIDES, REPLAY_FROM, LOGISTIC, HEADER = range(6)
ROOT, DEPTH, FIRST_SPLIT, LEAVES, ENTRY = range(5)

# Writable arrays convert to read-only ones, so one compilation serves both.
_SIGNATURE = types.void(
    types.Array(types.uint32, 1, "C", readonly=True),
    types.Array(types.float32, 2, "C", readonly=True),
    types.float64[::1],
)


@njit(forceinline=True)
def _entry(tables: np.ndarray, tree: int, word: int) -> int:
    return u64(tables[u64(HEADER + ENTRY * tree + word)])


@njit(forceinline=True)
def _record(tables: np.ndarray, node: int) -> tuple[float, int, int]:
    column, link = (
        uint16_at(tables, u64(4) * node + u64(2)),
        uint16_at(tables, u64(4) * node + u64(3)),
    )
    return float32_at(tables, u64(2) * node), u64(column), u64(link)


@njit(forceinline=True)
def _step(tables: np.ndarray, row: np.ndarray, node: int) -> int:
    threshold, column, link = _record(tables, node)
    return node + link + u64(row[column] > threshold)


@njit(forceinline=True)
def _walk(tables: np.ndarray, row: np.ndarray) -> float:
    values = u64(tables[VALUES])
    total = 0.0
    for tree in range(0, tables[TREES], ABREAST):
        a, b = _entry(tables, tree, ROOT), _entry(tables, tree + 1, ROOT)
        c, d = _entry(tables, tree + 2, ROOT), _entry(tables, tree + 3, ROOT)
        e, f = _entry(tables, tree + 4, ROOT), _entry(tables, tree + 5, ROOT)
        g, h = _entry(tables, tree + 6, ROOT), _entry(tables, tree + 7, ROOT)
        for _ in range(_entry(tables, tree, DEPTH)):
            a, b = _step(tables, row, a), _step(tables, row, b)
            c, d = _step(tables, row, c), _step(tables, row, d)
            e, f = _step(tables, row, e), _step(tables, row, f)
            g, h = _step(tables, row, g), _step(tables, row, h)
        for leaf in (a, b, c, d, e, f, g, h):
            total += float64_at(tables, values + leaf)
    return total


@njit
def _replay(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    rows, columns = x.shape
    cells = np.empty((columns, BLOCK), np.float32)
    leaves = np.empty(BLOCK, np.uint32)
    for column in range(columns):
        for row in range(rows):
            cells[column, row] = x[row, column]
        for row in range(rows, BLOCK):
            cells[column, u64(row)] = 0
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
        for row in range(len(x)):
            out[row] = _walk(tables, x[row])


@njit
def _walk_with_nan(tables: np.ndarray, row: np.ndarray) -> float:
    total = 0.0
    for tree in range(tables[TREES]):
        node = _entry(tables, tree, ROOT)
        for _ in range(_entry(tables, tree, DEPTH)):
            _threshold, column, _link = _record(tables, node)
            nan_right = math.isnan(row[column]) & (uint16_at(tables, tables[NAN_SIDES] + node) == 1)
            node = _step(tables, row, node) + u64(nan_right)
        total += float64_at(tables, tables[VALUES] + node)
    return total


@njit(_SIGNATURE, nogil=True, cache=True)
def predict(tables: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Write the prediction for each row of `x` to `out`: any number of rows, NaN allowed."""
    for start in range(0, len(x), BLOCK):
        add_trees(tables, x[start : start + BLOCK], out[start : start + BLOCK])
        for row in range(start, min(start + BLOCK, len(x))):
            cells, has_nan = x[row], False
            for column in range(len(cells)):
                has_nan |= math.isnan(cells[column])
            if has_nan:
                out[row] = _walk_with_nan(tables, cells)
            if tables[LOGISTIC]:
                out[row] = 1 / (1 + math.exp(-out[row]))


# The same without Numba's dispatch on types, for callers that have checked them.
predict_unchecked = predict.get_overload(_SIGNATURE)
