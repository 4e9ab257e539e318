"""Makes a new version of an engine: measured, checked, and then renamed into place."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clickforest.job import Job
from clickforest.pipeline import progress
from clickforest.pipeline.encoding import feeds
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.remap import remapped, row_map
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.measures import calibration, metrics
from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records
from clickforest.scoring.sources import first_rows
from clickforest.serving import latency, loading, versions
from clickforest.serving.encoder import Encoder
from clickforest.serving.samples import sample_rows
from clickforest.serving.scorer import Scorer

if TYPE_CHECKING:
    from clickforest.stages.run import Run

Score = Callable[[Encoded], np.ndarray]
MEASURED_ROWS = 1_000_000
"""A larger split is sampled."""


def _measured(records: Records, score: Score, split: str) -> dict[str, float | None]:
    parts = [
        (c.label, score(c.encoded), c.weight, c.group) for c in records.chunks(split, MEASURED_ROWS)
    ]
    label, scores, weight, group = map(np.concatenate, zip(*parts, strict=True))
    groups = group if records.facts["group"] else None
    return metrics.summarize(label, scores, weight, groups, records.label.task == "regression")


def _held_out_rows(scorer: Scorer, job: Job) -> list[dict[str, Any]]:
    """Rows on which to measure latency."""
    count = 1000 if scorer.engine == "forest" else 100
    data = job.data
    paths = [*data.test, *data.valid, *data.train]
    return first_rows(scorer, paths, count, data.images, data.skip_lines)


def _publish(
    run: "Run", engine: str, score: Score, write: Callable[[Path], None], own: Mapping[str, Any]
) -> None:
    """`score` is the engine as it was fitted, and the written version must agree with it."""
    records, target = run.records, versions.following(run.folder, engine)
    rows = sample_rows(records.schema)
    measured = {s: _measured(records, score, s) for s in ("valid", "test") if records.rows[s]}
    facts = {
        "engine": engine,
        **{
            name: records.facts[name]
            for name in ("label", "group", "weight", "file_options", "max_bad_rows")
        },
        "skipped": records.facts.get("skipped"),
        "samples": {
            "rows": rows,
            "scores": score(Encoder(records.schema).from_dicts(rows)).tolist(),
        },
        **own,
    }
    with manifest.publishing(target) as draft:
        write(draft)
        records.schema.save(draft / "schema")
        scorer = loading.checked(draft, facts)
        timed = latency.measure(scorer, _held_out_rows(scorer, run.job))
        facts["metrics"] = {**measured, "latency_us": timed["p50_us"], **own.get("metrics", {})}
        manifest.write(draft, "version", facts)
    progress.say(f"Published {target}")


def savedmodel(run: "Run", key: str) -> None:
    teacher, schema = run.teacher, run.records.schema
    import tensorflow as tf

    from clickforest.models.export import export

    def write(folder: Path) -> None:
        encoder = Encoder(schema)
        columns = encoder.clean(encoder.raw_columns(sample_rows(schema)))
        try:
            export(
                teacher.trained,
                folder,
                {n: feeds.feed(f, columns[n]) for n, f in schema.inputs.items()},
            )
        except tf.errors.OpError as error:
            raise UserError(
                f"cannot write the SavedModel: {error.message.splitlines()[-1]}"
            ) from None

    def score(encoded: Encoded) -> np.ndarray:
        return calibration.scores(teacher.logits(encoded), run.job.task == "regression")

    with progress.stage("Exporting the SavedModel"):
        _publish(run, "savedmodel", score, write, {"key": key})


def forest(run: "Run", key: str) -> None:
    from clickforest.serving.forest import budget, fit
    from clickforest.serving.forest.lesson import Lesson
    from clickforest.serving.forest.scorer import ForestScorer
    from clickforest.serving.forest.stack import Stack

    job, records, teacher = run.job, run.records, run.teacher
    weight_columns = teacher.trained.networks[0].weight_columns
    stack = Stack.over(records.schema, teacher.table(), weight_columns)
    limit = fit.row_limit(stack, job.forest)
    lesson, valid = Lesson.of(records, teacher.logits, limit), records.sample("valid", limit)
    judge = fit.Judge(valid, job.task == "regression", job.train.calibrate)
    forests = fit.fit(stack, lesson, judge, job.forest, job.seed)

    def scorer_of(forest: fit.Forest) -> ForestScorer:
        return ForestScorer(run.folder, records.schema, records.facts, forest.stack, forest.trees)

    rows = _held_out_rows(scorer_of(forests[0]), job)
    chosen, curve = budget.choose(forests, scorer_of, rows, job.forest.latency_us)
    facts: dict[str, Any] = {"curve": curve}
    if (refine := job.forest.fuzzify) is None:
        scores = calibration.scores(teacher.logits(valid.encoded), judge.regression)
        refine = chosen.loss > 1.0025 * judge.loss(scores)
    if refine:
        from clickforest.serving.forest.fuzzify import fuzzify

        refined = fuzzify(chosen, records.schema, lesson, judge, job.seed)
        facts["fuzzification"] = {"before": chosen.valid, "after": refined.valid}
        chosen = min(chosen, refined, key=lambda forest: forest.loss)
    if run.earlier and _serving_loss(run, judge) < chosen.loss:
        progress.say("The new forest is worse than the one in service, so it is not published.")
        return
    own = {
        "key": key,
        "weight_columns": weight_columns,
        "metrics": {"trees": chosen.trees.count, **facts},
    }
    _publish(run, "forest", scorer_of(chosen).score_encoded, chosen.save, own)


def _serving_loss(run: "Run", judge: Any) -> float:
    """Of the newest forest in the folder, on today's validation rows."""
    try:
        old: Any = loading.load(run.folder, "forest")
        rows, _ = row_map(run.records.schema, old.schema)
    except UserError:
        return np.inf
    return judge.loss(old.score_encoded(remapped(judge.valid.encoded, rows)))
