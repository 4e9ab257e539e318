"""Fits the forests of one network, in the form that the job asks for."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clickforest.models.counts import weighing
from clickforest.models.counts.tower import CountTower
from clickforest.models.forest import blend, imitation, trusted_embeddings
from clickforest.models.forest.candidate import Design, Evaluator, Forest, sizes_up_to
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.fuzzify import fuzzify
from clickforest.models.forest.label_trees import LabelFitting, LabelTrees
from clickforest.models.forest.options import ForestOptions
from clickforest.pipeline.counting import choice
from clickforest.pipeline.counting.choice import MOST_COMBINATIONS
from clickforest.pipeline.counting.log import TrainingLog, part_rows
from clickforest.pipeline.counting.table import COLUMNS
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError
from clickforest.serving.forest.stack import Stack
from clickforest.serving.forest.trees import MAX_COLUMNS

_MOST_IMITATING = 200  # trees, in a blend
_LEAST_TOWER_SHARE = 0.15
_FUZZIFY_FROM = 1.0025  # times the network's loss


class LabelColumns(NamedTuple):
    """What the trees that learn from the labels get, beside the raw numbers."""

    counted: choice.Choice | None
    embeddings: np.ndarray
    """Columns of the stack."""


def _row_limit(options: ForestOptions, columns: int) -> int:
    return options.max_rows or part_rows(columns)


class ForestFitting:
    def __init__(
        self,
        records: Records,
        stack: Stack,
        network_logits: Score,
        options: ForestOptions,
        calibrate: bool,
        seed: int,
        earlier_counts: Callable[[], Counts | None] = lambda: None,
        tower: CountTower | None = None,
        hide: Mapping[str, float] | None = None,
    ) -> None:
        columns = stack.columns + options.squares + COLUMNS * MOST_COMBINATIONS + 1
        if columns > MAX_COLUMNS:
            raise UserError(
                f"the forest takes {MAX_COLUMNS:,} columns, not {columns:,}; lower `width`"
            )
        self.records, self.stack, self.options, self.seed = records, stack, options, seed
        self._network_logits, self._earlier_counts = network_logits, earlier_counts
        self._tower, self._hide = tower, hide
        self._limit = _row_limit(options, stack.columns)
        valid = records.validation(self._limit)
        network_scores = records.task.link(network_logits(valid.encoded))
        self.evaluator = Evaluator(valid, network_scores, records.task, calibrate)
        self.label_columns: LabelColumns | None = None
        self.counts: Counts | None = None
        """Kept for the next warm start, whether or not today's trees use them."""
        self.fuzzification: dict[str, Metrics] = {}

    def candidates(self) -> list[Forest]:
        """Forests from the smallest to the largest, among which validation rows may choose."""
        form, valid = self.options.form, self.evaluator.valid
        if form == "imitation":
            return self._with_refined(self._imitate(self.options.most_trees))
        most_imitating = min(self.options.most_trees // 2, _MOST_IMITATING)
        smaller = self._imitate(most_imitating, only_if_needed=True)
        if form == "blend":
            smaller = self._with_refined(smaller)
        best = min(smaller, key=lambda forest: forest.loss)
        fitting = LabelFitting(
            best.stack, self._log, valid, self.options, self.seed, self._position
        )
        self.label_columns = self._choose_label_columns(fitting, best)
        trees = self.options.most_trees - best.boosted_trees
        label_side = fitting.fit(self._count(), self.label_columns.embeddings, trees)
        share = self._tower_share(label_side)
        label_side = self._with_tower(label_side, share)
        sizes, forests = sizes_up_to(label_side.boosted), []
        for size, logits in zip(sizes, blend.staged_logits(label_side, valid, sizes), strict=True):
            weights = self._weights(best, logits)
            design = best.design._replace(label_trees=size, weights=weights, tower_share=share)
            forests.append(blend.forest(best, label_side, design, logits, self.evaluator))
        if form != "blend":
            return self._with_refined(forests) if form == "paper" else forests
        task = self.records.task
        gaining = [f for f in forests if weighing.clearly_gains(f.loss, best.loss, valid, task)]
        return smaller + [forest for forest in gaining if forest.design.weights[1]]

    def repeat(self, design: Design, columns: LabelColumns | None) -> Forest:
        """A forest of the same design, for a refit. Its validation rows are training rows."""
        self.label_columns, is_paper = columns, self.options.form == "paper"
        forest = self._imitate(design.imitating_trees)[-1]
        if design.fuzzified and not is_paper:
            forest = self._fuzzify(forest)
        counts = self._count()
        if columns is None or not design.weights[1]:
            return forest
        fitting = LabelFitting(
            forest.stack, self._log, None, self.options, self.seed, self._position
        )
        label_side = fitting.fit(counts, columns.embeddings, design.label_trees)
        label_side = self._with_tower(label_side, design.tower_share)
        design = design._replace(
            imitating_trees=forest.boosted_trees, label_trees=label_side.boosted
        )
        [logits] = blend.staged_logits(label_side, self.evaluator.valid, [label_side.boosted])
        intercept = self._intercept_out_of_fold(forest, label_side, design)
        forest = blend.forest(forest, label_side, design, logits, self.evaluator, intercept)
        return self._fuzzify(forest) if design.fuzzified and is_paper else forest

    @property
    def _position(self) -> int | None:
        """The stack's column of the position's effect on this label."""
        records, field = self.records, self.records.schema.position
        column = int(self.stack.plan[0, 0]) - len(records.labels) + records.label_number
        return field.slot * self.stack.table.shape[1] + column if field else None

    @cached_property
    def _log(self) -> TrainingLog:
        columns = choice.most_columns(self.records.schema)
        limit = self._limit if self.options.form == "paper" else _row_limit(self.options, columns)
        return TrainingLog(self.records, limit, self.seed)

    @cached_property
    def _earlier(self) -> Counts | None:
        return self._earlier_counts()

    @cached_property
    def _training_set(self) -> DistillationSet:
        return DistillationSet.of(self.records, self._network_logits, self._limit, self._hide)

    def _imitate(self, trees: int, only_if_needed: bool = False) -> list[Forest]:
        evaluator = self.evaluator
        if self.options.form in ("counts", "paper"):
            nothing = np.zeros(evaluator.valid.rows)
            return [evaluator.measured(self.stack, [], nothing, Design())]
        arguments = self.stack, self._training_set, evaluator, self.options, self.seed
        return imitation.fit(*arguments, trees, only_if_needed)

    def _choose_label_columns(self, fitting: LabelFitting, imitating: Forest) -> LabelColumns:
        if self.options.form == "paper":
            stacked = len(self.records.schema.fields) * self.stack.table.shape[1]
            return LabelColumns(None, np.arange(stacked))
        if self._tower:
            counted = choice.Choice(self._tower.design.combinations, self._tower.design.folding)
        else:
            with progress.stage("Choosing what to count"):
                counted = choice.choose(self._log, self.evaluator.valid, self._earlier)
        self._log.fold(counted.folding)
        if self.options.form == "counts":
            return LabelColumns(counted, trusted_embeddings.NONE)
        found = trusted_embeddings.choose(fitting, counted.combinations, imitating.valid_logits)
        return LabelColumns(counted, found)

    def _count(self) -> Counts | None:
        """Counts the whole log. None for a form without counts."""
        if self.label_columns is None or self.label_columns.counted is None:
            return None
        combinations, folding = self.label_columns.counted
        self._log.fold(folding)
        with progress.stage("Counting"):
            self.counts = self._log.count(combinations, self._earlier)
        return self.counts

    def _tower_share(self, label_side: LabelTrees) -> float:
        """Of the side that learns the labels. A small one is not worth its time in service."""
        if not (self._tower and self._tower.design.epochs and self.counts):
            return 0.0
        valid = self.evaluator.valid
        [trees] = blend.staged_logits(label_side, valid, [label_side.boosted])
        [tower] = blend.staged_logits(self._with_tower(label_side, 1.0), valid, [0])
        first, second = weighing.weights(trees, tower, valid, self.records.task)
        share = second / (first + second or 1)
        return share if share >= _LEAST_TOWER_SHARE else 0.0

    def _with_tower(self, label_side: LabelTrees, share: float) -> LabelTrees:
        return (
            label_side.with_hidden(self._tower.hidden, share)
            if self._tower and share
            else label_side
        )

    def _weights(self, imitating: Forest, logits: np.ndarray) -> tuple[float, float]:
        valid, task, network = self.evaluator.valid, self.records.task, imitating.valid_logits
        if self.options.form != "blend":
            fitted = task.calibration(logits - self.records.offset, valid.label, valid.weight)
            return 0.0, fitted.slope if self.evaluator.calibrate else 1.0
        return weighing.by_items(network, logits, valid, task, self._log.fold_by)

    def _intercept_out_of_fold(self, first: Forest, second: LabelTrees, design: Design) -> float:
        """That which gives the network's mean score, on rows whose counts lack their labels."""
        some = slice(None, None, -(-self._log.first.rows // self._limit))  # they lie by stratum
        rows, task = self._log.first.take(some), self.records.task
        weight = self.records.weight_with_dropped(rows)
        logits = design.weights[1] * second.first_logits[some]
        if design.weights[0]:
            scores = first.trees.predict(first.stack.embed(rows.encoded))
            logits += design.weights[0] * task.inverse_link(scores)
        mean = metrics.mean(task.link(self._network_logits(rows.encoded)), weight)
        return task.with_mean(1.0, mean, logits, weight).intercept

    def _with_refined(self, forests: list[Forest]) -> list[Forest]:
        """The best one is fuzzified if the job asks, or if it lags behind the network."""
        best, wanted = min(forests, key=lambda forest: forest.loss), self.options.fuzzify
        lags = best.loss > _FUZZIFY_FROM * self.evaluator.loss(self.evaluator.network_scores)
        if not (lags and self.options.form != "paper" if wanted is None else wanted):
            return forests
        refined = self._fuzzify(best)
        self.fuzzification = {"before": best.valid, "after": refined.valid}
        return [refined if f is best and refined.loss < best.loss else f for f in forests]

    def _fuzzify(self, forest: Forest) -> Forest:
        training_set, evaluator = self._training_set, self.evaluator
        if self.options.form == "paper":
            labels = self.records.sample("train", self._limit).label
            training_set = training_set._replace(scores=labels)
        return fuzzify(forest, self.records.schema, training_set, evaluator, self.seed)
