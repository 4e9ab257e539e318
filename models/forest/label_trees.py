"""The side of a forest that learns from the labels: a linear start, and trees.

Its columns must not have seen the label of the row in hand. The counts are therefore out of fold,
and embeddings are taken only from fields whose ids are too frequent for one label to show in them.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clickforest.models.forest import boosting, lightgbm_trees, sparse_linear
from clickforest.models.forest.base_trees import BASE_TREES, base_trees
from clickforest.models.forest.boosting import Matrix
from clickforest.models.forest.lightgbm_parameters import Parameters
from clickforest.models.forest.lightgbm_trees import Tree
from clickforest.models.forest.options import ForestOptions
from clickforest.pipeline.counting.log import TrainingLog
from clickforest.pipeline.counting.table import COLUMNS
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.stored.records import Examples, Records
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.stack import Stack

RATE = 0.06
_FINE_BINS = 255
_TRUSTED_CLICKS = 50  # per id
_TRUSTED_PER_FIELD, _MOST_TRUSTED = 4, 64  # columns


class LabelTrees(NamedTuple):
    """Their logits are at the odds of the training rows, after any negatives were dropped."""

    stack: Stack
    trees: list[Tree]
    """Those that carry the linear start, and then the boosted ones."""
    first_logits: np.ndarray
    """Of all the trees, on the log's first part, with counts that are out of fold."""

    @property
    def boosted(self) -> int:
        return len(self.trees) - BASE_TREES


def value_columns(stack: Stack, records: Records) -> np.ndarray:
    schema = records.schema
    return len(schema.fields) * stack.table.shape[1] + np.arange(len(schema.values))


def trusted_columns(stack: Stack, records: Records) -> np.ndarray:
    """For each field with many clicks per id, the columns of its table rows that vary most."""
    schema, size, rate = records.schema, stack.table.shape[1], records.manifest.mean
    clicks = records.rows["train"] * (min(rate, 1 - rate) if records.task.has_classes else 0.25)
    found = []
    for place, field in enumerate([*schema.singles, *schema.lists]):
        first, ids, _ = schema.block(field.name)
        if clicks >= _TRUSTED_CLICKS * ids and not field.feature.holds_numbers:
            spread = stack.table[first : first + ids].std(axis=0)
            found += list(place * size + np.argsort(-spread)[:_TRUSTED_PER_FIELD])
    return np.array(found[:_MOST_TRUSTED], int)


@dataclass
class LabelFitting:
    stack: Stack
    """With no counts yet."""
    log: TrainingLog
    valid: Examples | None
    """For stopping early."""
    options: ForestOptions
    seed: int

    def fit(
        self, counts: Counts | None, embeddings: np.ndarray, trees: int, rate: float = RATE
    ) -> LabelTrees:
        """On the values, those columns of `embeddings`, and the counts.

        Without counts it is the paper's form, which has no linear start.
        """
        log, stack = self.log, self.stack
        values = value_columns(stack, log.records)
        stacked = np.append(values, embeddings)
        places = stacked

        def columns(rows: Examples) -> np.ndarray:
            x = self.stack.embed(rows.encoded, stacked) if len(embeddings) else rows.encoded.values
            return np.hstack([x, counts.out_of_fold(log.counted(rows))]) if counts else x

        x, linear_in = columns(log.first), np.zeros(0, int)
        if counts:
            stack = stack._replace(counts=counts.table(log.sources))
            places = np.append(stacked, np.arange(len(stack.base), stack.columns))
            # Not the counts themselves: a new id's would lie far outside of a frequent field's.
            rates = np.arange(len(stacked) + 1, len(places), COLUMNS)
            linear_in = np.append(np.arange(len(values)), rates)
        task, weight = log.records.task, log.weight(log.first)
        coefficients = sparse_linear.fit(x[:, linear_in], log.first.label, weight, task)
        start_column = len(stack.base) - 1
        if counts:
            linear = np.zeros(stack.columns + 1, np.float32)
            linear[np.append(places[linear_in], -1)] = coefficients
            stack, start_column = stack._replace(linear=frozen(linear)), stack.columns

        def matrix(rows: Examples, x: np.ndarray, offset: float = 0.0) -> Matrix:
            start = x[:, linear_in] @ coefficients[:-1] + coefficients[-1]
            return Matrix(x, rows.label, log.weight(rows), start - offset)

        first, valid = matrix(log.first, x), None
        if self.valid:
            valid = matrix(self.valid, stack.embed(self.valid.encoded, places), log.records.offset)
        others = (matrix(rows, columns(rows)) for rows in log.others())
        chosen = self._parameters(first, rate)
        parts = itertools.chain([first], others)
        boosted = boosting.grow(parts, log.parts, chosen, trees if len(places) else 0, valid)
        first_logits = first.start + lightgbm_trees.logits(boosted, x)
        boosted = [tree | {"split_feature": places[tree["split_feature"]]} for tree in boosted]
        return LabelTrees(stack, base_trees(first.start, start_column)[0] + boosted, first_logits)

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
