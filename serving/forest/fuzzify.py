"""Partial fuzzification: refines a fitted forest by gradient descent (Zhu et al., 2017).

Each boosted tree keeps its shape and its columns, and each test `x > threshold` becomes a sigmoid
of (x - threshold) / width. Embeddings, thresholds, widths and leaves then learn the forest's own
target. The cap on the widths shrinks as they do, so that little is lost when the tests harden.
"""

from typing import NamedTuple

import numba
import numpy as np

from clickforest.pipeline import calibration, progress
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.native import compiled, frozen
from clickforest.pipeline.schema import Schema
from clickforest.serving.forest import model_file
from clickforest.serving.forest.fit import Forest, Judge
from clickforest.serving.forest.lesson import Lesson
from clickforest.serving.forest.scorer import embed
from clickforest.serving.forest.stack import MATCHES, MEMORIES, Stack
from clickforest.serving.forest.trees import Trees

_BATCH, _MOST_STEPS, _MOST_EPOCHS = 256, 1500, 30
_MOST_WORK = 4e9  # tests passed in all, which bounds the time whatever the forest's size
_WIDTHS = (0.3, 0.01)  # the widest at the start and at the end, in deviations of the column
_RATES = {"threshold": 0.02, "width": 0.02, "value": 0.002, "table": 0.02}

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
    """Of `(by_x * x).sum()` by the table, where x is `embed(stack, rows)`."""
    by_x = by_x[:, :-1] + by_x[:, -1:] * stack.base[:-1]
    slopes, before = stack.projections[:, :-1], stack.projections.shape[1] - 1
    projected = x[:, :before] @ slopes.T + stack.projections[:, -1]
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


def _touched(rows: Encoded) -> tuple[np.ndarray, Encoded]:
    """The table rows that a batch uses, and the batch as it is for a table of only those."""
    rows = Encoded.of(rows.ids, rows.values, rows.lists())
    used, index = np.unique(np.append(rows.ids, rows.items), return_inverse=True)
    ids, items = np.split(index.astype(np.int32), [rows.ids.size])
    return used, rows._replace(ids=ids.reshape(rows.ids.shape), items=items)


def _row_sizes(schema: Schema, table: np.ndarray) -> np.ndarray:
    """The typical length of a row in each row's field, which sets how far it may move."""
    sizes = np.einsum("ij,ij->i", table, table)
    for first, count, _ in schema.blocks.values():
        sizes[first : first + count] = np.sqrt(sizes[first : first + count].mean())
    return sizes


class _Descent:
    """Adam on the trees and row-wise AdaGrad on the table, each in the units of what it moves."""

    def __init__(self, forest: Forest, schema: Schema, x: np.ndarray, stairs: Trees) -> None:
        arrays = forest.trees.arrays()
        leaves, first = arrays["leaves"][stairs.count :], arrays["leaves"][: stairs.count].sum()
        parent, column, threshold, value = (
            arrays[name][first:] for name in ("parent", "column", "threshold", "value")
        )
        self.deviations = x.std(axis=0).clip(1e-12)[column]
        width = _WIDTHS[0] * self.deviations
        self.trees = SoftTrees(leaves, parent, column, threshold, width, value.astype(np.float32))
        self.stack, self.stairs = forest.stack._replace(table=forest.stack.table.copy()), stairs
        self.row_sizes = _row_sizes(schema, self.stack.table)
        self.squares = np.zeros(len(self.row_sizes), np.float32)
        self.moments = np.zeros((2, 3, len(value)), np.float32)
        # The staircase stands for a straight line, whose slope is its gradient.
        base, sums = x[:, -1].astype(float), stairs.predict(x)
        self.slope = float(np.cov(base, sums, bias=True)[0, 1] / (base.var() or 1))
        self.unit = float(sums.std())

    def step(self, lesson: Lesson, batch: np.ndarray, step: int, steps: int) -> None:
        used, rows = _touched(lesson.rows.take(batch))
        stack, trees = self.stack._replace(table=frozen(self.stack.table[used])), self.trees
        x = embed(stack, rows)
        turned, logits = np.ascontiguousarray(x.T), self.stairs.predict(x)
        error = lesson.error(logits + soft_sums(trees, turned), batch)
        by_x, by = soft_gradients(trees, turned, error)
        by_x[-1] += self.slope * error
        left = 1 - step / steps

        gradient = table_gradient(stack, rows, x, by_x.T)
        self.squares[used] += np.einsum("ij,ij->i", gradient, gradient)
        reach = left * _RATES["table"] * self.row_sizes[used] / np.sqrt(self.squares[used] + 1e-30)
        self.stack.table[used] -= reach[:, None] * gradient

        mean, square = self.moments
        mean += (by - mean) * max(0.1, 1 / (step + 1))
        square += (by * by - square) * max(0.01, 1 / (step + 1))
        move = left * mean / np.sqrt(square + 1e-30)
        trees.threshold[:] -= _RATES["threshold"] * self.deviations * move[0]
        trees.value[:] -= _RATES["value"] * self.unit / np.sqrt(len(trees.leaves)) * move[2]
        widest = _WIDTHS[0] ** left * _WIDTHS[1] ** (1 - left) * self.deviations
        trees.width[:] = (trees.width * np.exp(-_RATES["width"] * move[1])).clip(
            widest / 30, widest
        )

    def hardened(self, texts: list[str]) -> list[str]:
        """LightGBM numbers splits and leaves in the order of their growth, as the arrays do."""
        trees, ends = [], self.trees.leaves.cumsum()
        for text, first, end in zip(texts, ends - self.trees.leaves, ends, strict=True):
            new = {
                "threshold": self.trees.threshold[first + 1 : end],
                "leaf_value": self.trees.value[first:end],
            }
            lines = [(line.partition("=")[0], line) for line in text.splitlines(keepends=True)]
            trees.append("".join(model_file.line(k, new[k]) if k in new else s for k, s in lines))
        return trees


def fuzzify(forest: Forest, schema: Schema, lesson: Lesson, judge: Judge, seed: int) -> Forest:
    """The forest refined on training rows, and hard again. It may be worse than it was."""
    texts = model_file.trees_of(forest.model_txt)
    stairs, boosted = texts[: model_file.STAIR_TREES], texts[model_file.STAIR_TREES :]
    if not boosted:
        return forest
    random, count = np.random.default_rng(seed), len(lesson.logits)
    x = embed(forest.stack, lesson.rows.take(random.permutation(count)[:8192]))
    base = model_file.compose(stairs, x.shape[1], True, calibration.Calibration())
    descent = _Descent(forest, schema, x, Trees.from_text(base))
    batches = -(-count // _BATCH)
    affordable = int(_MOST_WORK / _BATCH / len(descent.trees.value))
    steps = max(min(_MOST_STEPS, _MOST_EPOCHS * batches, affordable), 1)
    with progress.stage("Refining the forest", steps) as advance:
        for step in range(steps):
            if step % batches == 0:
                order = np.array_split(random.permutation(count), batches)
            descent.step(lesson, order[step % batches], step, steps)
            advance(1)
    stack = descent.stack._replace(table=frozen(descent.stack.table))
    return judge(stack, stairs + descent.hardened(boosted), embed(stack, judge.valid.encoded))
