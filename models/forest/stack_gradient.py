"""Backpropagation through the stack, from the trees' columns to the embedding table."""

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.runtime.jit import inlined, routine
from clickforest.serving.forest.simd.vectors import dot
from clickforest.serving.forest.stack import MATCHES, MEMORIES, Stack


@inlined
def _add(out: np.ndarray, factor: float, vector: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] += np.float32(factor) * vector[k]


@routine
def _match_gradient(
    table: np.ndarray,
    skip: int,
    events: np.ndarray,
    candidate: int,
    by: np.ndarray,
    out: np.ndarray,
) -> None:
    """Back through one history's summaries. The two counts among them have no gradient."""
    size = table.shape[1]
    most, highest = 0, -np.inf
    least, lowest = 0, np.inf
    for i in range(len(events)):
        product = dot(table, events[i] * size + skip, table, candidate * size + skip, size - skip)
        most, highest = (i, product) if product > highest else (most, highest)
        least, lowest = (i, product) if product < lowest else (least, lowest)
    for i in range(len(events)):
        age, into = len(events) - 1 - i, out[events[i]][skip:]
        pull = by[0] * (age == 0) + by[1] * (i == most) + by[2] * (i == least)
        for m, memory in enumerate(MEMORIES):
            kept = memory**age
            share = kept * (1 - memory) / (1 - memory ** len(events))
            pull += kept * by[5 + 2 * m] + share * by[6 + 2 * m]
            if m == 1:
                _add(into, share, by[MATCHES:])
        _add(into, pull, table[candidate][skip:])
        _add(out[candidate][skip:], pull, table[events[i]][skip:])


@routine
def _lookup_gradient(
    stack: Stack, rows: Encoded, by_fields: np.ndarray, by_matches: np.ndarray, out: np.ndarray
) -> None:
    table, plan = stack.table, stack.plan
    skip, singles = plan[0, 0], rows.ids.shape[1]
    for row in range(len(rows.ids)):
        for field in range(by_fields.shape[1]):
            if field < singles:
                found = rows.ids[row][field : field + 1]
            else:
                first, end = rows.spans[row, field - singles]
                found = rows.items[first:end]
            for item in found:
                _add(out[item], 1 / len(found), by_fields[row, field])
        for history in range(plan[0, 1]):
            slot, candidate = plan[len(plan) - plan[0, 1] + history]
            events = rows.items[rows.spans[row, slot, 0] : rows.spans[row, slot, 1]]
            by = by_matches[row][history * (MATCHES + table.shape[1] - skip) :]
            _match_gradient(table, skip, events, rows.ids[row, candidate], by, out)


def table_gradient(stack: Stack, rows: Encoded, x: np.ndarray, by_x: np.ndarray) -> np.ndarray:
    """Of `(by_x * x).sum()` by the table, where x is `stack.embed(rows)`."""
    by_x = by_x[:, :-1] + by_x[:, -1:] * stack.base[:-1]
    slopes, before = stack.projections[:-1].T, len(stack.projections) - 1
    projected = x[:, :before] @ slopes.T + stack.projections[-1]
    by_x = by_x[:, :before] + (2 * projected * by_x[:, before:]) @ slopes
    (skip, histories), size = stack.plan[0], stack.table.shape[1]
    fields = rows.ids.shape[1] + rows.spans.shape[1]
    pairs = stack.plan[1 : len(stack.plan) - histories]
    at = fields * size + rows.values.shape[1]
    by_fields = by_x[:, : fields * size].reshape(len(x), fields, size).copy()
    # How much each row's columns weigh the product of each two fields.
    weights = np.zeros((len(x), fields, fields), np.float32)
    by_pairs = by_x[:, at : at + len(pairs)]
    if len(pairs) and pairs[0, 1] < 0:
        weights += by_pairs[:, :, None] * (1 - np.eye(fields, dtype=np.float32))
    else:
        weights[:, pairs[:, 0], pairs[:, 1]] = by_pairs
    vectors = x[:, : fields * size].reshape(by_fields.shape)[:, :, skip:]
    by_fields[:, :, skip:] += (weights + weights.transpose(0, 2, 1)) @ vectors
    by_matches = np.ascontiguousarray(by_x[:, at + len(pairs) :])
    out = np.zeros_like(stack.table)
    _lookup_gradient(stack, rows.frozen(), by_fields, by_matches, out)
    return out
