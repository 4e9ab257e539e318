"""Trees whose tests are sigmoids: their sums, and the gradients of those."""

from typing import NamedTuple

import numpy as np

from clickforest.runtime.jit import as_int, inlined, routine
from clickforest.serving.forest.simd.vectors import (
    WIDTH,
    Vector,
    load,
    load_all,
    splat,
    sqrt,
    store,
    total,
)

_Scratch = tuple[np.ndarray, ...]


class SoftTrees(NamedTuple):
    """As in `trees.FIELDS`: leaf k takes its share from leaf `parent[k]`."""

    leaves: np.ndarray
    parent: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    width: np.ndarray
    value: np.ndarray


def soft_sums(trees: SoftTrees, x: np.ndarray) -> np.ndarray:
    """`x` is float32 [columns, rows]."""
    out = np.empty(x.shape[1] + WIDTH, np.float32)
    _sums(trees, x, _scratch(trees), out)
    return out[:-WIDTH]


def soft_gradients(
    trees: SoftTrees, x: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `error @ soft_sums(trees, x)`: by x, and by the thresholds, widths and values."""
    by_x = np.zeros((len(x), x.shape[1] + WIDTH), np.float32)
    by = np.zeros((3, len(trees.value)), np.float32)
    _gradients(trees, x, error, _scratch(trees), by_x, by)
    return by_x[:, :-WIDTH], by


def _scratch(trees: SoftTrees) -> _Scratch:
    """For WIDTH rows and one tree: their shares in each leaf, and each test's result and slope."""
    return tuple(np.empty((3, trees.leaves.max(), WIDTH), np.float32))


@inlined
def _get(array: np.ndarray, leaf: int) -> Vector:
    return load_all(array, leaf * WIDTH)


@inlined
def _past_threshold(trees: SoftTrees, at: int, x: np.ndarray, row: int) -> Vector:
    seen = load(x, trees.column[at] * x.shape[1] + row, x.shape[1] - row)
    return seen - splat(trees.threshold[at])


@inlined
def _descend(
    trees: SoftTrees, first: int, count: int, x: np.ndarray, row: int, scratch: _Scratch
) -> None:
    shares, gates, slopes = scratch
    one, half = splat(1), splat(0.5)
    store(shares, 0, one)
    for k in range(1, count):
        parent, sharpness = trees.parent[first + k], splat(1 / trees.width[first + k])
        # This sigmoid needs no exponential.
        z = _past_threshold(trees, first + k, x, row) * sharpness
        root = one / sqrt(one + z * z)
        old, gate = _get(shares, parent), half + half * z * root
        store(gates, k * WIDTH, gate)
        store(slopes, k * WIDTH, half * root * root * root * sharpness * old)
        store(shares, k * WIDTH, old * gate)
        store(shares, parent * WIDTH, old - old * gate)


@routine
def _sums(trees: SoftTrees, x: np.ndarray, scratch: _Scratch, out: np.ndarray) -> None:
    for row in range(0, x.shape[1], WIDTH):
        sums, first = splat(0), as_int(0)
        for count in trees.leaves:
            _descend(trees, first, count, x, row, scratch)
            for k in range(count):
                sums = sums + _get(scratch[0], k) * splat(trees.value[first + k])
            first += count
        store(out, row, sums)


@routine
def _gradients(
    trees: SoftTrees,
    x: np.ndarray,
    errors: np.ndarray,
    scratch: _Scratch,
    by_x: np.ndarray,
    by: np.ndarray,
) -> None:
    shares, gates, slopes = scratch
    for row in range(0, x.shape[1], WIDTH):
        error, first = load(errors, row, len(errors) - row), as_int(0)
        for count in trees.leaves:
            _descend(trees, first, count, x, row, scratch)
            for k in range(count):
                by[2, first + k] += total(_get(shares, k) * error)
                # From here on, what a row that gets there is worth.
                store(shares, k * WIDTH, splat(trees.value[first + k]))
            for k in range(count - 1, 0, -1):
                at = first + k
                old = _get(shares, trees.parent[at])
                difference = _get(shares, k) - old
                store(shares, trees.parent[at] * WIDTH, old + _get(gates, k) * difference)
                slope = _get(slopes, k) * difference * error
                place = trees.column[at] * by_x.shape[1] + row
                store(by_x, place, load_all(by_x, place) + slope)
                by[0, at] -= total(slope)
                by[1, at] -= total(slope * _past_threshold(trees, at, x, row)) / trees.width[at]
            first += count
