"""Makes an engine's folder from a trained network: fitted, measured, and checked by loading it."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from clickforest.job import Job
from clickforest.models.export import export
from clickforest.models.forest import budget
from clickforest.models.forest.candidate import Forest
from clickforest.models.forest.fitting import ForestFitting
from clickforest.models.teacher import Teacher
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.stored.records import LogManifest, Records
from clickforest.runtime import atomic, progress
from clickforest.runtime.errors import UserError
from clickforest.scoring.sources import first_rows
from clickforest.serving import latency, loading
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.forest.stack import Stack
from clickforest.serving.live.places import MEMORY
from clickforest.serving.manifest import EngineMetrics, Samples, VersionManifest
from clickforest.serving.samples import sample_rows
from clickforest.serving.scorer import Scorer
from clickforest.stages.earlier_counts import EarlierCounts
from clickforest.summary import HeldOutSplit

MEASURED_ROWS = 1_000_000
"""A larger split is sampled."""


def _figures(records: Records, score: Score, splits: Iterable[HeldOutSplit]) -> EngineMetrics:
    """The metrics of those of the splits that have rows."""
    figures: EngineMetrics = {}
    for split in filter(records.rows.__getitem__, splits):
        chunks = records.chunks(split, MEASURED_ROWS)
        parts = [(c.label, score(c.encoded), c.weight, c.group) for c in chunks]
        label, scores, weight, group = map(np.concatenate, zip(*parts, strict=True))
        groups = group if records.manifest.group else None
        figures[split] = records.task.summarize(label, scores, weight, groups)
    return figures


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
    """`score` is the engine as it was fitted, and the written folder must agree with it."""
    rows = sample_rows(records.schema)
    scores = score(Encoder(records.schema).from_dicts(rows))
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
            export(served.trained, folder, warm_up)
        except tf.errors.OpError as error:
            reason = error.message.splitlines()[-1]
            raise UserError(f"cannot write the SavedModel: {reason}") from None

    with progress.stage("Exporting the SavedModel"):
        figures = _figures(measured.records, measured.scores, ("valid", "test"))
        if served is not measured:  # its records have test rows if a file was named for them
            figures |= _figures(served.records, served.scores, ("test",))
        manifest = _manifest(served.records, "savedmodel")
        manifest.key, manifest.metrics = key, figures
        _write(job, served.records, served.scores, write, manifest, target)


class _Forests:
    """The forests of one network."""

    def __init__(self, job: Job, teacher: Teacher) -> None:
        self.job, self.records = job, teacher.records
        self.weight_columns = teacher.trained.networks[0].weight_columns
        stack = Stack.over(self.records.schema, teacher.table(), self.weight_columns)
        options = job.forest
        if options.form == "blend" and job.train.loss == "power":
            # Trees on the labels would pull a median towards the mean.
            options = options.model_copy(update={"form": "imitation"})
        self.earlier = EarlierCounts(job, self.records)
        calibrate, tower = job.train.calibrate, teacher.trained.tower
        self.fitting = ForestFitting(
            self.records, stack, teacher.logits, options, calibrate, job.seed, self.earlier, tower
        )

    def scorer(self, forest: Forest) -> ForestScorer:
        folder, schema = self.records.folder, self.records.schema
        manifest = _manifest(self.records, "forest")
        return ForestScorer(folder, schema, manifest, forest.stack, forest.trees)

    def choose(self) -> tuple[Forest, EngineMetrics]:
        """The best forest on validation rows, and what was tried."""
        forests = self.fitting.candidates()
        first = loading.with_state(self.scorer(forests[0]), MEMORY)

        def as_served(forest: Forest) -> Scorer:
            return first.with_model(self.scorer(forest))

        rows = _latency_rows(first, self.job)
        chosen, curve = budget.choose(forests, as_served, rows, self.job.forest.latency_us)
        tried: EngineMetrics = {"curve": curve}
        if self.fitting.fuzzification:
            tried["fuzzification"] = self.fitting.fuzzification
        return chosen, tried

    def write(self, forest: Forest, key: str, figures: EngineMetrics, target: Path) -> None:
        manifest, counts = _manifest(self.records, "forest"), self.fitting.counts
        manifest.key, manifest.weight_columns = key, self.weight_columns
        manifest.counts = self.earlier.with_today(counts.rows) if counts else None
        design = forest.design
        manifest.metrics = {
            **figures,
            "trees": forest.boosted_trees,
            "label_trees": design.label_trees,
            "label_share": design.weights[1] / (sum(design.weights) or 1),
            "counted": forest.stack.counts.names(self.records.schema),
        }

        def write(folder: Path) -> None:
            forest.save(folder)
            if counts:
                counts.table.save(folder)

        _write(self.job, self.records, self.scorer(forest).score_encoded, write, manifest, target)


def write_forest(
    job: Job, measured: Teacher, served: Teacher, key: str, target: Path, measured_target: Path
) -> None:
    """If `served` is a refit, its forest gets the design that was chosen for `measured`'s."""
    forests = _Forests(job, measured)
    forest, tried = forests.choose()
    score = forests.scorer(forest).score_encoded
    figures = _figures(measured.records, score, ("valid", "test")) | tried
    if served is not measured:
        forests.write(forest, key, figures, measured_target)
        design, columns = forest.design, forests.fitting.label_columns
        del forests, forest, score  # each holds a copy of the table
        forests = _Forests(job, served)
        forest = forests.fitting.repeat(design, columns)
        figures |= _figures(served.records, forests.scorer(forest).score_encoded, ("test",))
    forests.write(forest, key, figures, target)
