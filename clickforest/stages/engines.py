"""Makes an engine's folder from a trained network: fitted, measured, and checked by loading it."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf

from clickforest.job import Job
from clickforest.models.export import export
from clickforest.models.forest import budget
from clickforest.models.forest.candidate import Design, Forest
from clickforest.models.forest.fitting import ForestFitting, LabelColumns
from clickforest.models.teacher import Teacher
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.label_set import label_folder
from clickforest.pipeline.stored.records import LogManifest, Records
from clickforest.runtime import atomic, progress
from clickforest.runtime.errors import UserError
from clickforest.scoring.sources import first_rows
from clickforest.serving import latency, loading
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.scorer import ForestScorer, LabelForest
from clickforest.serving.forest.stack import Stack
from clickforest.serving.live.places import MEMORY
from clickforest.serving.manifest import (
    CountedLogs,
    EngineMetrics,
    LabelMetrics,
    Samples,
    VersionManifest,
)
from clickforest.serving.samples import sample_rows
from clickforest.serving.scorer import Scorer
from clickforest.stages.earlier_counts import EarlierCounts
from clickforest.summary import HeldOutSplit

MEASURED_ROWS = 1_000_000
"""A larger split is sampled."""


def _figures(records: Records, score: Score, splits: Iterable[HeldOutSplit]) -> list[LabelMetrics]:
    """Each label's metrics, on those of the splits that have rows. `score` gives every label's."""
    figures: list[LabelMetrics] = [{} for _ in records.labels.names]
    for split in filter(records.rows.__getitem__, splits):
        chunks = records.with_every_label().chunks(split, MEASURED_ROWS)
        parts = [(c.label, score(c.encoded), c.weight, c.group) for c in chunks]
        targets, scores, weights, group = map(np.concatenate, zip(*parts, strict=True))
        measured = records.labels.summarize(
            targets, scores, weights, group if records.manifest.group else None
        )
        for own, metrics in zip(figures, measured, strict=True):
            own[split] = metrics
    return figures


def _together(records: Records, *parts: Sequence[LabelMetrics]) -> EngineMetrics:
    """From lists by label, of which the later win."""
    merged = [{k: v for own in each for k, v in own.items()} for each in zip(*parts, strict=True)]
    several = {"labels": dict(zip(records.labels.names, merged, strict=True))}
    return cast(EngineMetrics, merged[0] | (several if len(merged) > 1 else {}))


def _latency_rows(scorer: Scorer, job: Job) -> list[dict[str, Any]]:
    count = 1000 if scorer.engine == "forest" else 100
    data = job.data
    paths = [*data.test, *data.valid, *data.train]
    return first_rows(scorer, paths, count, data.images, data.skip_lines)


def _write(
    job: Job,
    records: Records,
    score: Score,
    write: Callable[[Path], None],
    manifest: VersionManifest,
    target: Path,
) -> None:
    """`score` gives each label as it was fitted, and the written folder must agree with it."""
    rows = sample_rows(records.schema)
    scores = records.labels.score(list(score(Encoder(records.schema).from_dicts(rows)).T))
    manifest.samples = Samples(rows=rows, scores=scores.tolist())
    with atomic.publishing(target) as draft:
        write(draft)
        records.schema.save(draft / "schema")
        scorer = loading.with_state(loading.checked(draft, manifest), MEMORY)
        timed = latency.measure(scorer, _latency_rows(scorer, job))
        manifest.metrics["latency_us"] = float(timed["p50_us"])
        manifest.write(draft)


def _manifest(records: Records, engine: str) -> VersionManifest:
    about_the_log = {name: getattr(records.manifest, name) for name in LogManifest.model_fields}
    return VersionManifest(engine=engine, created=time.time(), **about_the_log)


def write_savedmodel(job: Job, measured: Teacher, served: Teacher, key: str, target: Path) -> None:
    """`served` is `measured` itself, or its refit."""
    schema = served.records.schema

    def write(folder: Path) -> None:
        encoder = Encoder(schema)
        columns = encoder.clean(encoder.raw_columns(sample_rows(schema)))
        warm_up = {name: f.to_tensor(columns[name]) for name, f in schema.inputs.items()}
        try:
            export(served.trained, served.records.labels, folder, warm_up)
        except tf.errors.OpError as error:
            reason = error.message.splitlines()[-1]
            raise UserError(f"cannot write the SavedModel: {reason}") from None

    with progress.stage("Exporting the SavedModel"):
        figures = [_figures(measured.records, measured.label_scores, ("valid", "test"))]
        if served is not measured:  # its records have test rows if a file was named for them
            figures.append(_figures(served.records, served.label_scores, ("test",)))
        manifest = _manifest(served.records, "savedmodel")
        manifest.key, manifest.metrics = key, _together(served.records, *figures)
        _write(job, served.records, served.label_scores, write, manifest, target)


class _Fitted(NamedTuple):
    """One label's forest."""

    forest: Forest
    columns: LabelColumns | None
    counts: CountTable | None
    logs: CountedLogs | None
    """Kept for the next warm start, whether or not the forest uses them."""
    about: LabelMetrics


class _Forests:
    """The forests of one network."""

    def __init__(self, job: Job, teacher: Teacher) -> None:
        self.job, self.teacher, self.records = job, teacher, teacher.records
        self.weight_columns = teacher.trained.networks[0].weight_columns
        self.stack = Stack.over(self.records.schema, teacher.table(), self.weight_columns)
        self.manifest = _manifest(self.records, "forest")
        self.fitted: list[_Fitted] = []

    def scorer(self, forests: Sequence[Forest], manifest: VersionManifest) -> ForestScorer:
        each = [LabelForest(forest.stack, forest.trees) for forest in forests]
        return ForestScorer(self.records.folder, self.records.schema, manifest, each)

    @property
    def label_scores(self) -> Score:
        scorer = self.scorer([own.forest for own in self.fitted], self.manifest)
        return partial(scorer.scores_of, every_label=True)

    def fit(self, measured: Sequence[tuple[Design, LabelColumns | None]] = ()) -> None:
        """For a refit, `measured` has what was chosen for each label."""
        job, options = self.job, self.job.forest
        if options.form == "blend" and job.train.loss == "power":
            # Trees on the labels would pull a median towards the mean.
            options = options.model_copy(update={"form": "imitation"})
        if len(self.records.labels) > 1:  # it would move the table that the labels share
            options = options.model_copy(update={"fuzzify": False})
        for number in range(len(self.records.labels)):
            teacher = self.teacher.of_label(number)
            earlier, tower = EarlierCounts(job, teacher.records), teacher.trained.tower
            settings = options, job.train.calibrate, job.seed, earlier, tower, teacher.trained.hide
            fitting = ForestFitting(teacher.records, self.stack, teacher.logits, *settings)
            forest, about = (
                (fitting.repeat(*measured[number]), {}) if measured else self._choose(fitting)
            )
            design, counts = forest.design, fitting.counts
            about["trees"], about["label_trees"] = forest.boosted_trees, design.label_trees
            about["label_share"] = design.weights[1] / (sum(design.weights) or 1)
            about["counted"] = forest.stack.counts.names(self.records.schema)
            logs = earlier.with_today(counts.rows) if counts else None
            table = counts.table if counts else None
            self.fitted.append(_Fitted(forest, fitting.label_columns, table, logs, about))

    def _choose(self, fitting: ForestFitting) -> tuple[Forest, LabelMetrics]:
        """The best forest on validation rows, and what was tried. The labels share the budget."""
        forests, alone = (
            fitting.candidates(),
            self.manifest.model_copy(update={"other_labels": [], "score": {}}),
        )
        first = loading.with_state(self.scorer(forests[:1], alone), MEMORY)

        def as_served(forest: Forest) -> Scorer:
            return first.with_model(self.scorer([forest], alone))

        rows, most = _latency_rows(first, self.job), self.job.forest.latency_us
        share = most and most / sum(self.records.labels.in_score)
        chosen, curve = budget.choose(forests, as_served, rows, share)
        tried: LabelMetrics = {"curve": curve}
        if fitting.fuzzification:
            tried["fuzzification"] = fitting.fuzzification
        return chosen, tried

    def write(self, key: str, figures: Sequence[Sequence[LabelMetrics]], target: Path) -> None:
        manifest = _manifest(self.records, "forest")
        manifest.key, manifest.weight_columns = key, self.weight_columns
        manifest.counts, *manifest.other_counts = [own.logs for own in self.fitted]
        manifest.metrics = _together(self.records, *figures, [own.about for own in self.fitted])

        def write(folder: Path) -> None:
            np.save(folder / "table.npy", self.fitted[0].forest.stack.table)
            for number, own in enumerate(self.fitted):
                own.forest.save(label_folder(folder, number))
                if own.counts:
                    own.counts.save(label_folder(folder, number))

        _write(self.job, self.records, self.label_scores, write, manifest, target)


def write_forest(
    job: Job, measured: Teacher, served: Teacher, key: str, target: Path, measured_target: Path
) -> None:
    """If `served` is a refit, its forests get the designs that were chosen for `measured`'s."""
    forests = _Forests(job, measured)
    forests.fit()
    figures = [_figures(measured.records, forests.label_scores, ("valid", "test"))]
    if served is not measured:
        forests.write(key, figures, measured_target)
        figures.append([own.about for own in forests.fitted])
        chosen = [(own.forest.design, own.columns) for own in forests.fitted]
        del forests  # it holds a copy of the table
        forests = _Forests(job, served)
        forests.fit(chosen)
        figures.append(_figures(served.records, forests.label_scores, ("test",)))
    forests.write(key, figures, target)
