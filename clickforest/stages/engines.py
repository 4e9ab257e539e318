"""Makes an engine's folder from a trained network: fitted, measured, and checked by loading it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from clickforest.job import Job
from clickforest.models.export import export
from clickforest.models.forest import budget, fit
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.fuzzify import fuzzify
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
from clickforest.serving.manifest import EngineMetrics, Samples, VersionManifest
from clickforest.serving.samples import sample_rows
from clickforest.serving.scorer import Scorer

MEASURED_ROWS = 1_000_000
"""A larger split is sampled."""
_FUZZIFY_FROM = 1.0025  # times the network's loss


def _figures(records: Records, score: Score) -> EngineMetrics:
    """The metrics of each held-out split."""
    figures: EngineMetrics = {}
    split: Literal["valid", "test"]
    for split in ("valid", "test") if records.rows["test"] else ("valid",):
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
        scorer = loading.checked(draft, manifest)
        timed = latency.measure(scorer, _latency_rows(scorer, job))
        manifest.metrics["latency_us"] = float(timed["p50_us"])
        manifest.write(draft)


def _manifest(records: Records, engine: str) -> VersionManifest:
    about_the_log = {name: getattr(records.manifest, name) for name in LogManifest.model_fields}
    return VersionManifest(engine=engine, **about_the_log)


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
        figures = _figures(measured.records, measured.scores)
        manifest = _manifest(served.records, "savedmodel")
        manifest.key, manifest.metrics = key, figures
        _write(job, served.records, served.scores, write, manifest, target)


class _ForestFitting:
    """The forests that imitate one network."""

    def __init__(self, job: Job, teacher: Teacher) -> None:
        self.job, self.records = job, teacher.records
        self.weight_columns = teacher.trained.networks[0].weight_columns
        self.stack = Stack.over(self.records.schema, teacher.table(), self.weight_columns)
        limit = fit.row_limit(self.stack, job.forest)
        self.training_set = DistillationSet.of(self.records, teacher.logits, limit)
        valid = self.records.validation(limit)
        self.evaluator = fit.Evaluator(
            valid, teacher.scores(valid.encoded), self.records.task, job.train.calibrate
        )

    def grow(self, trees: int) -> list[fit.Forest]:
        options = self.job.forest.model_copy(update={"trees": trees})
        return fit.fit(self.stack, self.training_set, self.evaluator, options, self.job.seed)

    def fuzzify(self, forest: fit.Forest) -> fit.Forest:
        schema = self.records.schema
        return fuzzify(forest, schema, self.training_set, self.evaluator, self.job.seed)

    def scorer(self, forest: fit.Forest) -> ForestScorer:
        folder, schema = self.records.folder, self.records.schema
        manifest = _manifest(self.records, "forest")
        return ForestScorer(folder, schema, manifest, forest.stack, forest.trees)

    def choose(self) -> tuple[fit.Forest, bool, EngineMetrics]:
        """The best forest on validation rows, whether it is fuzzified, and what was tried."""
        options = self.job.forest
        forests = self.grow(options.trees)
        rows = _latency_rows(self.scorer(forests[0]), self.job)
        chosen, curve = budget.choose(forests, self.scorer, rows, options.latency_us)
        tried: EngineMetrics = {"curve": curve}
        lags = chosen.loss > _FUZZIFY_FROM * self.evaluator.loss(self.evaluator.network_scores)
        if not (lags if options.fuzzify is None else options.fuzzify):
            return chosen, False, tried
        refined = self.fuzzify(chosen)
        tried["fuzzification"] = {"before": chosen.valid, "after": refined.valid}
        better = refined.loss < chosen.loss
        return refined if better else chosen, better, tried

    def write(self, forest: fit.Forest, key: str, figures: EngineMetrics, target: Path) -> None:
        manifest = _manifest(self.records, "forest")
        manifest.key, manifest.weight_columns = key, self.weight_columns
        manifest.metrics = {**figures, "trees": forest.trees.count}
        score = self.scorer(forest).score_encoded
        _write(self.job, self.records, score, forest.save, manifest, target)


def write_forest(
    job: Job, measured: Teacher, served: Teacher, key: str, target: Path, measured_target: Path
) -> None:
    """If `served` is a refit, its forest gets the size that was chosen for `measured`'s."""
    fitting = _ForestFitting(job, measured)
    forest, fuzzified, tried = fitting.choose()
    figures = _figures(measured.records, fitting.scorer(forest).score_encoded) | tried
    if served is not measured:
        fitting.write(forest, key, figures, measured_target)
        del fitting  # each holds a copy of the table
        fitting = _ForestFitting(job, served)
        forest = fitting.grow(forest.boosted_trees)[-1]
        if fuzzified:
            forest = fitting.fuzzify(forest)
    fitting.write(forest, key, figures, target)
