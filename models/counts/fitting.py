"""Fits a network's count tower.

It is trained apart from the network, on counts that are out of fold, and validation rows weigh the
two. That measured better than counts among the network's inputs, and leaves the zoo as published.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from clickforest.models.counts import hidden, weighing
from clickforest.models.counts.tower import CountTower
from clickforest.models.manifest import TowerDesign
from clickforest.models.matrix import Matrix
from clickforest.pipeline.counting import choice, keys
from clickforest.pipeline.counting.keys import Combination
from clickforest.pipeline.counting.log import TrainingLog, part_rows
from clickforest.pipeline.counting.table import CountTable, rate_columns
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.measures import metrics, sparse_linear
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import progress


class TowerFitting:
    def __init__(self, records: Records, network: Score, earlier: Counts | None, seed: int) -> None:
        """`network` gives calibrated logits."""
        self.records, self.network, self.earlier, self.seed = records, network, earlier, seed
        self.limit = part_rows(choice.most_columns(records.schema))
        self.log = TrainingLog(records, self.limit, seed)

    def choose(self) -> CountTower:
        """With what to count, how long to train and its weight all chosen on validation rows."""
        task, valid = self.records.task, self.records.validation(self.limit)
        with progress.stage("Choosing what to count"):
            combinations, folding = choice.choose(self.log, valid, self.earlier)
        self.log.fold(folding)
        counts, train, linear = self._start(combinations)
        counted = counts.columns(keys.ids_of(self.log.sources, valid.encoded))
        x = np.hstack([valid.encoded.values, counted])
        start = sparse_linear.logits(x, linear) - self.records.offset

        def loss(logits: np.ndarray) -> float:
            return task.loss(valid.label, task.link(logits), valid.weight)

        layers = list(hidden.epochs(train, task, self.seed))
        epochs = int(np.argmin([loss(start + hidden.correction(layer, x)) for layer in layers]))
        design = TowerDesign(combinations=combinations, folding=folding, epochs=epochs)
        tower = CountTower(design, CountTable.build(), linear, layers[epochs])
        network, own = self.network(valid.encoded), tower.logits(x)
        weights = weighing.by_items(network, own, valid, task, folding.slots)
        weighted = self._levelled(design, weights, network, own, valid.weight)
        gains = weighing.clearly_gains(
            loss(weighted.blend(network, own)), loss(network), valid, task
        )
        if gains and weights[1]:
            tower.design, tower.table = weighted, counts.table
        return tower

    def repeat(self, design: TowerDesign) -> CountTower:
        """For a refit, whose validation rows are training rows."""
        self.log.fold(design.folding)
        counts, train, linear = self._start(design.combinations)
        layers = itertools.islice(
            hidden.epochs(train, self.records.task, self.seed), design.epochs + 1
        )
        tower = CountTower(design, CountTable.build(), linear, list(layers)[-1])
        if tower.is_used:
            rows, own = self.log.first, tower.logits(train.x)
            network, weight = self.network(rows.encoded), self.records.weight_with_dropped(rows)
            tower.design = self._levelled(design, design.weights, network, own, weight)
            tower.table = counts.table
        return tower

    def _start(self, combinations: Sequence[Combination]) -> tuple[Counts, Matrix, np.ndarray]:
        """The whole log's counts, its first part's columns, and a linear model of those."""
        log, rows = self.log, self.log.first
        with progress.stage("Counting"):
            counts = log.count(combinations, self.earlier)
        x = np.hstack([rows.encoded.values, counts.out_of_fold(log.counted(rows))])
        values, weight = rows.encoded.values.shape[1], log.weight(rows)
        taken = np.append(np.arange(values), values + rate_columns(len(combinations)))
        linear = np.zeros(x.shape[1] + 1)
        linear[np.append(taken, -1)] = sparse_linear.fit(
            x[:, taken], rows.label, weight, log.records.task
        )
        return counts, Matrix(x, rows.label, weight, sparse_linear.logits(x, linear)), linear

    def _levelled(
        self,
        design: TowerDesign,
        weights: tuple[float, float],
        network: np.ndarray,
        own: np.ndarray,
        row_weight: np.ndarray,
    ) -> TowerDesign:
        """With these weights, and the intercept that keeps the network's mean score."""
        task, logits = self.records.task, weights[0] * network + weights[1] * own
        mean = metrics.mean(task.link(network), row_weight)
        intercept = task.with_mean(1.0, mean, logits, row_weight).intercept
        return design.model_copy(update={"weights": weights, "intercept": intercept})
