"""Partial fuzzification: refines a fitted forest by gradient descent (Zhu et al., 2017).

Each boosted tree keeps its shape and its columns, and each test `x > threshold` becomes a sigmoid
of (x - threshold) / width. Embeddings, thresholds, widths and leaves then learn the forest's own
target. The cap on the widths shrinks as they do, so that little is lost when the tests harden.
"""

import numpy as np

from clickforest.models.forest import model_file
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.fit import Evaluator, Forest
from clickforest.models.forest.soft_trees import SoftTrees, soft_gradients, soft_sums
from clickforest.models.forest.stack_gradient import table_gradient
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures.task import REGRESSION, Calibration
from clickforest.runtime import progress
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.trees import Trees

_BATCH, _MOST_STEPS, _MOST_EPOCHS = 256, 1500, 30
_MOST_WORK = 4e9  # tests passed in all, which bounds the time whatever the forest's size
_WIDTHS = (0.3, 0.01)  # the widest at the start and at the end, in deviations of the column
_RATES = {"threshold": 0.02, "width": 0.02, "value": 0.002, "table": 0.02}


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

    def step(self, training_set: DistillationSet, batch: np.ndarray, step: int, steps: int) -> None:
        used, rows = _touched(training_set.rows.take(batch))
        stack, trees = self.stack._replace(table=frozen(self.stack.table[used])), self.trees
        x = stack.embed(rows)
        turned, logits = np.ascontiguousarray(x.T), self.stairs.predict(x)
        error = training_set.error(logits + soft_sums(trees, turned), batch)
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


def fuzzify(
    forest: Forest, schema: Schema, training_set: DistillationSet, evaluator: Evaluator, seed: int
) -> Forest:
    """The forest refined on training rows, and hard again. It may be worse than it was."""
    texts = model_file.trees_of(forest.model_txt)
    stairs, boosted = texts[: model_file.STAIR_TREES], texts[model_file.STAIR_TREES :]
    if not boosted:
        return forest
    random, count = np.random.default_rng(seed), len(training_set.logits)
    x = forest.stack.embed(training_set.rows.take(random.permutation(count)[:8192]))
    base = model_file.compose(stairs, x.shape[1], REGRESSION, Calibration())
    descent = _Descent(forest, schema, x, Trees.from_text(base))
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
    return evaluator(
        stack, stairs + descent.hardened(boosted), stack.embed(evaluator.valid.encoded)
    )
