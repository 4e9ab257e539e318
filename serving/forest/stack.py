"""The embedding and stacking layers of the forest: from encoded rows to the trees' columns.

The columns are each field's table row (lists pooled), the values, dot products between fields,
each history's matches with its candidate and its recent mean, squares of fitted projections of all
those, and a linear function of everything, the base. Trees split on one column at a time, so they
could only approximate the products and the sums. Then come the counting features, if the forest
has any, and last a function of those and the values that was fitted to the labels.
"""

import itertools
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting.table import CountTable, fill_row
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.runtime.jit import aligned, frozen, inlined, routine
from clickforest.serving.forest.simd.vectors import (
    WIDTH,
    dot,
    load,
    load_all,
    multiply_add,
    relu,
    splat,
    store,
    total,
)

_MOST_FIELDS_PAIRED = 10  # with more, each field is multiplied by the sum of the others
MEMORIES = (0.4, 0.7, 0.9)  # what an event's weight keeps for each later event
MATCHES = 2 * len(MEMORIES) + 5

_KEPT = tuple(map(np.float32, MEMORIES))
_RUN = 128  # columns whose coefficients stay in the nearest cache while all rows use them
_ROWS = 128


class Stack(NamedTuple):
    table: np.ndarray
    """float32 [table rows, linear weights + embedding]."""
    plan: np.ndarray
    """int64 [1 + products + histories, 2]: the number of linear weights and of histories; two
    fields to multiply, the second -1 for all others; a history's list slot and candidate."""
    projections: np.ndarray
    """float32 [the columns before the squares + 1, squares]: coefficients, then an intercept.
    Set it with `fitted`, as it is read in whole vectors."""
    base: np.ndarray
    """float32: the base's coefficients on the columns before it, then its intercept."""
    counts: CountTable
    linear: np.ndarray
    """float32: the same for the column after the counts. Without that column it is empty."""
    hidden: np.ndarray
    """float32 [values + counts + 2, WIDTH], or empty: a hidden layer whose output is added to that
    column. Its last rows are the biases and the output weights."""

    @classmethod
    def over(cls, schema: Schema, table: np.ndarray, weight_columns: int) -> "Stack":
        """With no squares and no counts, and a base of zero."""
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
        projections, base, linear, hidden = (
            frozen(np.zeros(shape, np.float32)) for shape in ((columns, 0), columns, 0, (0, WIDTH))
        )
        counts = CountTable.build()
        return cls(frozen(table), frozen(plan), projections, base, counts, linear, hidden)

    @property
    def columns(self) -> int:
        return len(self.base) + self.counts.columns + bool(len(self.linear))

    def fitted(self, projections: np.ndarray, base: np.ndarray) -> "Stack":
        return self._replace(projections=aligned(projections, 4 * WIDTH), base=frozen(base))

    def buffers(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The last two arguments of `fill`, each of whose writes may run on for WIDTH numbers."""
        return self.counts.scratch(), np.zeros((rows, self.columns + WIDTH), np.float32)

    def embed(self, encoded: Encoded, chosen: np.ndarray | None = None) -> np.ndarray:
        """float32 [rows, columns], or only the `chosen` columns."""
        wanted = slice(self.columns) if chosen is None else chosen
        scratch, block = self.buffers(_ROWS)
        out = np.empty((len(encoded.ids), len(block[0, wanted])), np.float32)
        encoded = encoded.frozen()
        for start in range(0, len(out), _ROWS):
            some = out[start : start + _ROWS]
            fill(self, encoded, start, scratch, block[: len(some)])
            some[:] = block[: len(some), wanted]
        return out


@inlined
def _copy(source: np.ndarray, start: int, size: int, x: np.ndarray, at: int) -> int:
    for k in range(0, size, WIDTH):
        store(x, at + k, load(source, start + k, size - k))
    return at + size


@inlined
def _pool(table: np.ndarray, items: np.ndarray, x: np.ndarray, at: int) -> None:
    size = table.shape[1]
    for k in range(0, size, WIDTH):
        sums = splat(0)
        for item in items:
            sums = sums + load(table, item * size + k, size - k)
        store(x, at + k, sums * splat(1 / max(len(items), 1)))


@inlined
def _times_others(x: np.ndarray, first: int, size: int, width: int, out: np.ndarray) -> None:
    """For len(out) vectors that lie `size` apart, each one's product with the sum of the others."""
    for k in range(0, width, WIDTH):
        sums = splat(0)
        for field in range(len(out)):
            sums = sums + load(x, first + field * size + k, width - k)
        for field in range(len(out)):
            own = load(x, first + field * size + k, width - k)
            out[field] = total(own * (sums - own)) + (out[field] if k else np.float32(0))


@inlined
def _match(
    table: np.ndarray, skip: int, events: np.ndarray, candidate: int, out: np.ndarray
) -> None:
    """Summaries of the dot products of a history's events, oldest first, with the candidate;
    then the mean of the events' embeddings, by the middle one of MEMORIES."""
    size, one = table.shape[1], np.float32(1)
    last = most = least = a = b = c = weight_a = weight_b = weight_c = np.float32(0)
    repeats = 0
    for i in range(len(events)):
        last = dot(table, events[i] * size + skip, table, candidate * size + skip, size - skip)
        most, least = (max(most, last), min(least, last)) if i else (last, last)
        repeats += events[i] == candidate
        a, weight_a = _KEPT[0] * a + last, _KEPT[0] * weight_a + one
        b, weight_b = _KEPT[1] * b + last, _KEPT[1] * weight_b + one
        c, weight_c = _KEPT[2] * c + last, _KEPT[2] * weight_c + one
    out[0], out[1], out[2], out[3], out[4] = last, most, least, repeats, np.log(1.0 + len(events))
    out[5], out[7], out[9] = a, b, c
    out[6], out[8], out[10] = a / max(weight_a, one), b / max(weight_b, one), c / max(weight_c, one)
    for k in range(skip, size, WIDTH):
        recent = splat(0)
        for event in events:
            recent = multiply_add(splat(_KEPT[1]), recent, load(table, event * size + k, size - k))
        store(out, MATCHES + k - skip, recent * splat(one / max(weight_b, one)))


@inlined
def _square(projections: np.ndarray, x: np.ndarray) -> None:
    columns, squares = len(projections) - 1, projections.shape[1]
    for k in range(0, squares, WIDTH):
        for start in range(0, columns, _RUN):
            end = min(start + _RUN, columns)
            for row in range(len(x)):
                own = x[row]
                if start:
                    a = load_all(own, columns + k)
                else:
                    a = load_all(projections, columns * squares + k)
                b = splat(0)  # two sums take turns, so that neither waits for itself
                for i in range(start, end):
                    coefficients = load_all(projections, i * squares + k)
                    a, b = b, multiply_add(splat(own[np.uint64(i)]), coefficients, a)
                a = a + b
                store(own, columns + k, a * a if end == columns else a)


@inlined
def _add_linear_column(coefficients: np.ndarray, x: np.ndarray) -> None:
    last = len(coefficients) - 1
    x[last] = dot(x, 0, coefficients, 0, last) + coefficients[last]


@inlined
def _hidden_output(layer: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.float32:
    columns = len(values) + len(counts)
    a, b = load_all(layer, columns * WIDTH), splat(0)  # two sums take turns, as in `_square`
    for i in range(len(values)):
        a, b = b, multiply_add(splat(values[i]), load_all(layer, i * WIDTH), a)
    for i in range(len(counts)):
        a, b = b, multiply_add(splat(counts[i]), load_all(layer, (len(values) + i) * WIDTH), a)
    return total(relu(a + b) * load_all(layer, (columns + 1) * WIDTH))


@routine
def fill(stack: Stack, rows: Encoded, start: int, scratch: np.ndarray, out: np.ndarray) -> None:
    """Writes the columns of len(out) rows from `start` on, left to right."""
    table, plan, projections, base, counts, linear, hidden = stack
    ids, values, spans, items, _ = rows
    size, skip, pairs = table.shape[1], plan[0, 0], len(plan) - 1 - plan[0, 1]
    for i in range(len(out)):
        x, row, at = out[i], start + i, 0
        for field in range(ids.shape[1]):
            at = _copy(table, ids[row, field] * size, size, x, at)
        for slot in range(spans.shape[1]):
            first, end = spans[row, slot, 0], spans[row, slot, 1]
            if i and first == spans[row - 1, slot, 0] and end == spans[row - 1, slot, 1]:
                _copy(out[i - 1], at, size, x, at)  # a context's list
            else:
                _pool(table, items[first:end], x, at)
            at += size
        at = _copy(values, row * values.shape[1], values.shape[1], x, at)
        if pairs and plan[1, 1] < 0:
            _times_others(x, skip, size, size - skip, x[at : at + pairs])
        else:
            for pair in range(pairs):
                a, b = plan[1 + pair, 0] * size + skip, plan[1 + pair, 1] * size + skip
                x[at + pair] = dot(x, a, x, b, size - skip)
        at += pairs
        for history in range(1 + pairs, len(plan)):
            slot, candidate = plan[history, 0], ids[row, plan[history, 1]]
            _match(table, skip, items[spans[row, slot, 0] : spans[row, slot, 1]], candidate, x[at:])
            at += MATCHES + size - skip
    _square(projections, out)
    for i in range(len(out)):
        _add_linear_column(base, out[i])
        fill_row(counts, rows, start + i, scratch, out[i][len(base) :])
        if len(linear):
            _add_linear_column(linear, out[i])
        if len(hidden):
            counted = out[i][len(base) : len(linear) - 1]
            out[i, len(linear) - 1] += _hidden_output(hidden, values[start + i], counted)
