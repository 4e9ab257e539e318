"""Partial fuzzification: refines a fitted forest by gradient descent (Zhu et al., 2017).

Each boosted tree keeps its shape and its columns, and each test `x > threshold` becomes a sigmoid
of (x - threshold) / width. Embeddings, thresholds, widths and leaves then learn the forest's own
target. The cap on the widths shrinks as they do, so that little is lost when the tests harden.
"""

from dataclasses import replace

import numpy as np

from clickforest.models.adam import adam
from clickforest.models.forest.base_trees import BASE_TREES
from clickforest.models.forest.candidate import Evaluator, Forest
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.lightgbm_trees import Tree, for_scoring
from clickforest.models.forest.soft_trees import SoftTrees, soft_gradients, soft_sums
from clickforest.models.forest.stack_gradient import table_gradient
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.runtime import progress
from clickforest.runtime.jit import frozen

_BATCH, _MOST_STEPS, _MOST_EPOCHS = 256, 1500, 30
_MOST_WORK = 4e9  # tests passed in all, which bounds the time whatever the forest's size
_WIDTHS = (0.3, 0.01)  # the widest at the start and at the end, in deviations of the column
_RATES = {"threshold": 0.02, "width": 0.02, "value": 0.002, "table": 0.02}


def _touched(rows: Encoded) -> tuple[np.ndarray, Encoded]:
    """The table rows that a batch uses, and the batch as it is for a table of only those."""
    rows = rows.compact()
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

    def __init__(self, forest: Forest, schema: Schema, x: np.ndarray) -> None:
        self.base = for_scoring(forest.source[:BASE_TREES], x.shape[1])
        arrays = for_scoring(forest.source[BASE_TREES:], x.shape[1]).arrays()
        leaves, parent, column, threshold, value = (
            arrays[name] for name in ("leaves", "parent", "column", "threshold", "value")
        )
        self.deviations = x.std(axis=0).clip(1e-12)[column]
        width = _WIDTHS[0] * self.deviations
        self.trees = SoftTrees(leaves, parent, column, threshold, width, value.astype(np.float32))
        self.stack = forest.stack._replace(table=forest.stack.table.copy())
        self.row_sizes = _row_sizes(schema, self.stack.table)
        self.squares = np.zeros(len(self.row_sizes), np.float32)
        self.moments = list(np.zeros((2, 3, len(value)), np.float32))
        # The base trees stand for a straight line, whose slope is their gradient.
        base, sums = x[:, -1].astype(float), self.base.predict(x)
        self.slope = float(np.cov(base, sums, bias=True)[0, 1] / (base.var() or 1))
        self.unit = float(sums.std() if np.ptp(sums) else value.std() * np.sqrt(len(leaves)))

    def step(self, training_set: DistillationSet, batch: np.ndarray, step: int, steps: int) -> None:
        used, rows = _touched(training_set.rows.take(batch))
        stack, trees = self.stack._replace(table=frozen(self.stack.table[used])), self.trees
        x = stack.embed(rows)
        columns = np.ascontiguousarray(x.T)
        error = training_set.error(self.base.predict(x) + soft_sums(trees, columns), batch)
        by_x, by_trees = soft_gradients(trees, columns, error)
        by_x[-1] += self.slope * error
        left = 1 - step / steps

        gradient = table_gradient(stack, rows, x, by_x.T)
        self.squares[used] += np.einsum("ij,ij->i", gradient, gradient)
        reach = left * _RATES["table"] * self.row_sizes[used] / np.sqrt(self.squares[used] + 1e-30)
        self.stack.table[used] -= reach[:, None] * gradient

        direction, scale, self.moments = adam(by_trees, self.moments, step + 1)
        move = left * direction / scale
        trees.threshold[:] -= _RATES["threshold"] * self.deviations * move[0]
        trees.value[:] -= _RATES["value"] * self.unit / np.sqrt(len(trees.leaves)) * move[2]
        widest = _WIDTHS[0] ** left * _WIDTHS[1] ** (1 - left) * self.deviations
        width = trees.width * np.exp(-_RATES["width"] * move[1])
        trees.width[:] = width.clip(widest / 30, widest)

    def hardened(self, boosted: list[Tree]) -> list[Tree]:
        """LightGBM numbers splits and leaves in the order of their growth, as the arrays do."""
        starts = self.trees.leaves.cumsum()[:-1]
        thresholds = np.split(self.trees.threshold.astype(float), starts)
        values = np.split(self.trees.value.astype(float), starts)
        return [
            tree | {"threshold": threshold[1:], "leaf_value": value}
            for tree, threshold, value in zip(boosted, thresholds, values, strict=True)
        ]


def fuzzify(
    forest: Forest, schema: Schema, training_set: DistillationSet, evaluator: Evaluator, seed: int
) -> Forest:
    """The forest refined on training rows, and hard again. It may be worse than it was."""
    if not forest.boosted_trees:
        return forest
    random, count = np.random.default_rng(seed), len(training_set.logits)
    x = forest.stack.embed(training_set.rows.take(random.permutation(count)[:8192]))
    descent = _Descent(forest, schema, x)
    batches = -(-count // _BATCH)
    affordable = int(_MOST_WORK / _BATCH / len(descent.trees.value))
    steps = max(min(_MOST_STEPS, _MOST_EPOCHS * batches, affordable), 1)
    with progress.stage("Refining the forest", steps) as advance:
        for step in range(steps):
            if step % batches == 0:
                order = np.array_split(random.permutation(count), batches)
            descent.step(training_set, order[step % batches], step, steps)
            advance(1)
    stack = descent.stack._replace(table=frozen(descent.stack.table))
    trees = forest.source[:BASE_TREES] + descent.hardened(forest.source[BASE_TREES:])
    refined = evaluator(stack, trees, stack.embed(evaluator.valid.encoded))
    return replace(refined, design=forest.design._replace(fuzzified=True))
