"""The side of a forest that learns from the labels: a linear start, and trees.

Its columns must not have seen the label of the row in hand, so the counts are out of fold.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clickforest.models.counts import hidden
from clickforest.models.forest import boosting, lightgbm_trees
from clickforest.models.forest.base_trees import BASE_TREES, base_trees
from clickforest.models.forest.lightgbm_parameters import Parameters
from clickforest.models.forest.lightgbm_trees import Tree
from clickforest.models.forest.options import ForestOptions
from clickforest.models.matrix import Matrix
from clickforest.pipeline.counting.log import TrainingLog
from clickforest.pipeline.counting.table import rate_columns
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.measures import sparse_linear
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored.records import Examples
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.stack import Stack

RATE = 0.06
_FINE_BINS = 255


class LabelTrees(NamedTuple):
    """Their logits are at the odds of the training rows, after any negatives were dropped."""

    stack: Stack
    trees: list[Tree]
    """Those that carry the linear start, and then the boosted ones."""
    first: Matrix
    """The values, counts and start of the log's first part. The counts are out of fold."""
    first_logits: np.ndarray
    """Of all the trees, on those rows."""

    @property
    def boosted(self) -> int:
        return len(self.trees) - BASE_TREES

    def with_hidden(self, layer: np.ndarray, share: float) -> "LabelTrees":
        """The trees' correction of the linear start gives up a share to a hidden layer's."""
        layer = np.vstack([layer[:-1], layer[-1] * np.float32(share)])
        start = self.first.start + hidden.correction(layer, self.first.x)
        logits = start + (1 - share) * (self.first_logits - self.first.start)
        first_trees, _ = base_trees(start, self.stack.columns - 1)
        boosted = lightgbm_trees.calibrated(self.trees[BASE_TREES:], Calibration(1 - share))
        stack = self.stack._replace(hidden=frozen(layer))
        return LabelTrees(stack, first_trees + boosted, self.first._replace(start=start), logits)


@dataclass
class LabelFitting:
    stack: Stack
    """With no counts yet."""
    log: TrainingLog
    valid: Examples | None
    """For stopping early."""
    options: ForestOptions
    seed: int
    position_column: int | None = None
    """The stack's column of the position's effect. Only the linear start takes it."""

    def fit(
        self, counts: Counts | None, embeddings: np.ndarray, trees: int, rate: float = RATE
    ) -> LabelTrees:
        """On the values, those columns of `embeddings`, and the counts.

        Without counts it is the paper's form, which has no linear start.
        """
        log, stack, schema = self.log, self.stack, self.log.records.schema
        values = np.arange(len(schema.values))
        position = np.array([self.position_column] if counts and schema.position else [], int)
        embeddings = np.append(embeddings, position)
        stacked = np.append(len(schema.fields) * stack.table.shape[1] + values, embeddings)

        def columns(rows: Examples) -> np.ndarray:
            x = self.stack.embed(rows.encoded, stacked) if len(embeddings) else rows.encoded.values
            return np.hstack([x, counts.out_of_fold(log.counted(rows))]) if counts else x

        # Where each of those columns lies in the stack, and which of them the linear start takes.
        places, in_linear = stacked, values[:0]
        of_position = np.arange(len(stacked) - len(position), len(stacked))
        if counts:
            stack = stack._replace(counts=counts.table)
            places = np.append(stacked, np.arange(len(stack.base), stack.columns))
            rates = len(stacked) + rate_columns(len(counts.combinations))
            in_linear = np.concatenate([values, of_position, rates])
        x, weight = columns(log.first), log.weight(log.first)
        linear = sparse_linear.fit(x[:, in_linear], log.first.label, weight, log.records.task)
        if counts:
            coefficients = np.zeros(stack.columns + 1, np.float32)
            coefficients[np.append(places[in_linear], -1)] = linear
            stack = stack._replace(linear=frozen(coefficients))

        def matrix(rows: Examples, x: np.ndarray, offset: float = 0.0) -> Matrix:
            start = sparse_linear.logits(x[:, in_linear], linear) - offset
            x[:, of_position] = 0
            return Matrix(x, rows.label, log.weight(rows), start)

        first, valid = matrix(log.first, x), None
        if self.valid:
            valid = matrix(self.valid, stack.embed(self.valid.encoded, places), log.records.offset)
        parts = itertools.chain([first], (matrix(rows, columns(rows)) for rows in log.others()))
        chosen = self._parameters(first, rate)
        boosted = boosting.grow(parts, log.parts, chosen, trees if len(places) else 0, valid)
        first_logits = first.start + lightgbm_trees.logits(boosted, x)
        boosted = [tree | {"split_feature": places[tree["split_feature"]]} for tree in boosted]
        first_trees, _ = base_trees(first.start, stack.columns - 1)
        if len(embeddings):
            first = first._replace(x=np.delete(x, np.s_[len(values) : len(stacked)], axis=1))
        return LabelTrees(stack, first_trees + boosted, first, first_logits)

    def _parameters(self, rows: Matrix, rate: float) -> Parameters:
        task, (count, columns) = self.log.records.task, rows.x.shape
        curvature = float(task.curvature(task.link(rows.start)).mean())
        own: Parameters = {
            "learning_rate": rate,
            "feature_fraction": float(np.clip(24 / max(columns, 1), 0.15, 0.8)),
            "min_data_in_leaf": max(round(count**0.5 / 3), 5),
            "lambda_l2": curvature * min(count / 50, 500),
        }

        if "max_bin" not in self.options.lightgbm:
            # Coarse bins hide a row's fold in its counts, and raw numbers have nothing to hide.
            values = len(self.log.records.schema.values)
            bins = [_FINE_BINS] * values + [boosting.BINS] * (columns - values)
            own["max_bin_by_feature"] = ",".join(map(str, bins))
        return boosting.parameters(task, self.options, self.seed, own)
