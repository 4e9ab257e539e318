"""The embedding and stacking layers of the forest: from encoded rows to the trees' columns.

The columns are each field's table row (lists pooled), the values, dot products between fields,
each history's matches with its candidate and its recent mean, squares of fitted projections of all
those, and last a linear function of everything. Trees split on one column at a time, so they could
only approximate the products and the sums.
"""

import itertools
from typing import NamedTuple

import numba
import numpy as np

from clickforest.pipeline.native import frozen
from clickforest.pipeline.schema import Schema

_MOST_FIELDS_PAIRED = 10  # with more, each field is multiplied by the sum of the others
MEMORIES = (0.4, 0.7, 0.9)  # what an event's weight keeps for each later event
MATCHES = 2 * len(MEMORIES) + 5

# Sums may be reordered so that they vectorise. Every caller goes through the one compiled copy.
_summing = numba.njit(
    cache=True, nogil=True, error_model="numpy", _nrt=False, fastmath={"reassoc", "contract"}
)


class Stack(NamedTuple):
    table: np.ndarray
    """float32 [table rows, linear weights + embedding]."""
    plan: np.ndarray
    """int64 [1 + products + histories, 2]: the number of linear weights and of histories; two
    fields to multiply, the second -1 for all others; a history's list slot and candidate."""
    projections: np.ndarray
    """float32 [squares, the columns before them + 1]: coefficients, then an intercept."""
    base: np.ndarray
    """float32 [columns]: the last column's coefficients on the others, then its intercept."""

    @classmethod
    def over(cls, schema: Schema, table: np.ndarray, weight_columns: int) -> "Stack":
        """With no squares, and a base of zero."""
        count = len(schema.fields) if table.shape[1] > weight_columns else 0
        pairs = list(itertools.combinations(range(count), 2))
        if count > _MOST_FIELDS_PAIRED:
            pairs = [(field, -1) for field in range(count)]
        histories = [
            (field.slot, schema.fields[field.block].slot)
            for field in schema.lists
            if field.block != field.name and count
        ]
        plan = np.array([(weight_columns, len(histories)), *pairs, *histories], np.int64)
        columns = len(schema.fields) * table.shape[1] + len(schema.values)
        columns += len(pairs) + (MATCHES + table.shape[1] - weight_columns) * len(histories) + 1
        unfitted = (np.zeros(shape, np.float32) for shape in ((0, columns), columns))
        return cls(*map(frozen, (table, plan, *unfitted)))


@numba.njit(inline="always")
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int, size: int) -> np.float32:
    total = np.float32(0)
    for k in range(size):
        total += a[np.uint64(i + k)] * b[np.uint64(j + k)]
    return total


@_summing
def _match(
    table: np.ndarray, skip: int, events: np.ndarray, candidate: int, out: np.ndarray
) -> None:
    """Summaries of the dot products of a history's events, oldest first, with the candidate;
    then the mean of the events' embeddings, by the middle one of MEMORIES."""
    width = table.shape[1] - skip
    out[: MATCHES + width] = 0
    recent, memory = out[MATCHES : MATCHES + width], np.float32(MEMORIES[1])
    for i in range(len(events)):
        product = _dot(table[events[i]], skip, table[candidate], skip, width)
        out[0], out[1] = product, max(out[1], product) if i else product
        out[2] = min(out[2], product) if i else product
        out[3] += events[i] == candidate
        event = table[events[i], skip:]
        for k in range(width):
            recent[k] = memory * recent[k] + event[k]
        for m in range(len(MEMORIES)):
            out[5 + 2 * m] = MEMORIES[m] * out[5 + 2 * m] + product
            out[6 + 2 * m] = MEMORIES[m] * out[6 + 2 * m] + 1
    out[4] = np.log1p(len(events))
    share = 1 / max(out[8], np.float32(1))
    for k in range(width):
        recent[k] *= share
    for m in range(len(MEMORIES)):
        out[6 + 2 * m] = out[5 + 2 * m] / max(out[6 + 2 * m], 1)


@_summing
def fill(
    stack: Stack,
    ids: np.ndarray,
    values: np.ndarray,
    spans: np.ndarray,
    items: np.ndarray,
    start: int,
    total: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes the columns of len(out) rows from `start` on. `total` is room for one table row."""
    table, plan, projections, base = stack
    size, skip = table.shape[1], plan[0, 0]
    singles, fields = ids.shape[1], ids.shape[1] + spans.shape[1]
    pairs = plan[1 : len(plan) - plan[0, 1]]
    for i in range(len(out)):
        x, row = out[i], start + i
        for field in range(singles):
            source = table[np.uint64(ids[row, field])]
            for k in range(size):
                x[np.uint64(field * size + k)] = source[k]
        for slot in range(spans.shape[1]):
            pooled, first, end = (
                x[(singles + slot) * size :],
                spans[row, slot, 0],
                spans[row, slot, 1],
            )
            pooled[:size] = 0
            share = np.float32(1 / max(end - first, 1))
            for item in range(first, end):
                source = table[np.uint64(items[item])]
                for k in range(size):
                    pooled[k] += share * source[k]
        at = fields * size
        for k in range(values.shape[1]):
            x[np.uint64(at + k)] = values[row, k]
        at += values.shape[1]
        if len(pairs) and pairs[0, 1] < 0:
            total[:] = 0
            for field in range(fields):
                for k in range(size - skip):
                    total[k] += x[np.uint64(field * size + skip + k)]
        for pair in range(len(pairs)):
            a, b = pairs[pair, 0] * size + skip, pairs[pair, 1] * size + skip
            if b >= 0:
                x[at + pair] = _dot(x, a, x, b, size - skip)
            else:
                product = np.float32(0)
                for k in range(size - skip):
                    product += x[np.uint64(a + k)] * (total[k] - x[np.uint64(a + k)])
                x[at + pair] = product
        at += len(pairs)
        for history in range(1 + len(pairs), len(plan)):
            slot, candidate = plan[history, 0], ids[row, plan[history, 1]]
            _match(table, skip, items[spans[row, slot, 0] : spans[row, slot, 1]], candidate, x[at:])
            at += MATCHES + size - skip
        for square in range(len(projections)):
            x[at + square] = (_dot(x, 0, projections[square], 0, at) + projections[square, at]) ** 2
        at += len(projections)
        x[at] = _dot(x, 0, base, 0, at) + base[at]
