"""Trees whose tests are sigmoids: their sums, and the gradients of those."""

from typing import NamedTuple

import numba
import numpy as np

_vectorised = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)


class SoftTrees(NamedTuple):
    """As in `model_text.FIELDS`: leaf k takes its share from leaf `parent[k]`."""

    leaves: np.ndarray
    parent: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    width: np.ndarray
    value: np.ndarray


@_vectorised
def _spread(trees: SoftTrees, first: int, count: int, x: np.ndarray, room: np.ndarray) -> None:
    """Fills `room` with one tree's share of each row in each leaf, and each test's result."""
    share, right, pull = room[0], room[1], room[2]
    one, half = np.float32(1), np.float32(0.5)
    share[0] = 1
    for k in range(1, count):
        at = first + k
        seen, old, new = x[trees.column[at]], share[trees.parent[at]], share[k]
        threshold, sharpness, gate, slope = (
            trees.threshold[at],
            one / trees.width[at],
            right[k],
            pull[k],
        )
        for i in range(len(seen)):
            # This sigmoid needs no exponential, so it runs on a vector of rows at once.
            z = (seen[i] - threshold) * sharpness
            root = one / np.sqrt(one + z * z)
            gate[i] = half + half * z * root
            slope[i] = half * root * root * root * sharpness
        for i in range(len(seen)):
            new[i] = old[i] * gate[i]
            slope[i] *= old[i]
            old[i] -= new[i]


@_vectorised
def soft_sums(trees: SoftTrees, x: np.ndarray) -> np.ndarray:
    """`x` is [columns, rows]."""
    room = np.empty((3, trees.leaves.max(), x.shape[1]), x.dtype)
    out, first = np.zeros(x.shape[1], x.dtype), 0
    for count in trees.leaves:
        _spread(trees, first, count, x, room)
        for k in range(count):
            share, value = room[0, k], trees.value[first + k]
            for i in range(len(out)):
                out[i] += share[i] * value
        first += count
    return out


@_vectorised
def soft_gradients(
    trees: SoftTrees, x: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `error @ soft_sums(trees, x)`: by x, and by the thresholds, widths and values."""
    room = np.empty((3, trees.leaves.max(), x.shape[1]), x.dtype)
    by_x, by, first = np.zeros_like(x), np.zeros((3, len(trees.value)), x.dtype), 0
    zero = by[0, 0]
    for count in trees.leaves:
        _spread(trees, first, count, x, room)
        for k in range(count):
            share, total, value = room[0, k], zero, trees.value[first + k]
            for i in range(len(error)):
                total += share[i] * error[i]
                share[i] = value  # from here on, what a row that gets there is worth
            by[2, first + k] = total
        for k in range(count - 1, 0, -1):
            at = first + k
            old, new, gate, slope = room[0, trees.parent[at]], room[0, k], room[1, k], room[2, k]
            for i in range(len(error)):
                difference = new[i] - old[i]
                old[i] += gate[i] * difference
                slope[i] *= difference * error[i]
            seen, into, threshold = x[trees.column[at]], by_x[trees.column[at]], trees.threshold[at]
            total = moment = zero
            for i in range(len(error)):
                into[i] += slope[i]
                total += slope[i]
                moment += slope[i] * (seen[i] - threshold)
            by[0, at], by[1, at] = -total, -moment / trees.width[at]
        first += count
    return by_x, by
