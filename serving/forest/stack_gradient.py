"""Back through the stack: from a gradient by the trees' columns to one by the table."""

import numpy as np

from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.native import compiled
from clickforest.serving.forest.stack import MATCHES, MEMORIES, Stack


@compiled
def _unmatch(
    vectors: np.ndarray, events: np.ndarray, candidate: int, by: np.ndarray, out: np.ndarray
) -> None:
    """Back through one history's summaries. The two counts among them have no gradient."""
    if not len(events):
        return
    products = np.array([(vectors[event] * vectors[candidate]).sum() for event in events])
    pull = np.zeros(len(events))
    pull[-1] += by[0]
    pull[products.argmax()] += by[1]
    pull[products.argmin()] += by[2]
    for m, memory in enumerate(MEMORIES):
        kept = memory ** np.arange(len(events) - 1.0, -1, -1)
        pull += kept * (by[5 + 2 * m] + by[6 + 2 * m] / kept.sum())
    recent = MEMORIES[1] ** np.arange(len(events) - 1.0, -1, -1)
    recent /= recent.sum()
    for i, event in enumerate(events):
        for k in range(vectors.shape[1]):
            out[event, k] += pull[i] * vectors[candidate, k] + recent[i] * by[MATCHES + k]
            out[candidate, k] += pull[i] * vectors[event, k]


@compiled
def _unstack(
    stack: Stack, rows: Encoded, by_fields: np.ndarray, by_matches: np.ndarray
) -> np.ndarray:
    table, plan = stack.table, stack.plan
    out, skip, singles = np.zeros(table.shape, np.float32), plan[0, 0], rows.ids.shape[1]
    for row in range(len(rows.ids)):
        for field in range(by_fields.shape[1]):
            if field < singles:
                found = rows.ids[row, field : field + 1]
            else:
                first, end = rows.spans[row, field - singles]
                found = rows.items[first:end]
            for item in found:
                for k in range(table.shape[1]):
                    out[item, k] += by_fields[row, field, k] / len(found)
        for history in range(plan[0, 1]):
            slot, candidate = plan[len(plan) - plan[0, 1] + history]
            events = rows.items[rows.spans[row, slot, 0] : rows.spans[row, slot, 1]]
            by = by_matches[row, history * (MATCHES + table.shape[1] - skip) :]
            _unmatch(table[:, skip:], events, rows.ids[row, candidate], by, out[:, skip:])
    return out


def table_gradient(stack: Stack, rows: Encoded, x: np.ndarray, by_x: np.ndarray) -> np.ndarray:
    """Of `(by_x * x).sum()` by the table, where x is `stack.embed(rows)`."""
    by_x = by_x[:, :-1] + by_x[:, -1:] * stack.base[:-1]
    slopes, before = stack.projections[:-1].T, len(stack.projections) - 1
    projected = x[:, :before] @ slopes.T + stack.projections[-1]
    by_x = by_x[:, :before] + (2 * projected * by_x[:, before:]) @ slopes
    (skip, histories), size = stack.plan[0], stack.table.shape[1]
    fields = rows.ids.shape[1] + rows.spans.shape[1]
    pairs, at = stack.plan[1 : len(stack.plan) - histories], fields * size + rows.values.shape[1]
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
    return _unstack(stack, rows, by_fields, np.ascontiguousarray(by_x[:, at + len(pairs) :]))
