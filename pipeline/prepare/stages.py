"""Runs the stages of `prepare` in order, from log files to a records folder."""

import json
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import Feature
from clickforest.pipeline.files import rejects
from clickforest.pipeline.label import Label
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import fit, gather, inspect, parse, split, write
from clickforest.pipeline.prepare.plan import Plan, Spill
from clickforest.pipeline.runner import BeamSettings, Runner, is_small
from clickforest.pipeline.stored import probe, records
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.stored.manifest import key_of
from clickforest.pipeline.stored.records import RecordsManifest
from clickforest.pipeline.values.arrays import one_array
from clickforest.runtime import atomic, storage
from clickforest.runtime.errors import UserError

_MOST_ROWS_TO_REFIT = 1_000_000  # where the split-off rows are no newer than the others


def prepare(
    log: Log,
    target: Path,
    beam: BeamSettings,
    key: str,
    previous: Schema | None = None,
    learned: LearnedRows | None = None,
) -> None:
    """Writes `target`.

    With a `previous` schema, its ids and statistics keep their meaning. Rows that are among the
    `learned` ones are not split off.
    """
    paths = log.data.files()
    features = inspect.resolve(log, [path for source, path in paths if source == "train"])
    if previous:
        features = {name: _inherited(feature, previous) for name, feature in features.items()}
    log = log.model_copy(update={"features": features})
    identity = sorted(set(log.columns()) - {log.label, log.weight})
    if learned and not set(learned.columns) <= set(identity):
        learned = None
    with atomic.publishing(target) as draft:
        scratch = f"{beam.scratch or draft.resolve()}/scratch-{uuid.uuid4().hex}"
        label = Label(column=log.label, task=log.task, positive=log.positive, negative=log.negative)
        plan = Plan(log, label, scratch, learned.columns if learned else identity)
        runner = Runner(beam, scratch, inline=is_small([path for _, path in paths]))
        try:
            parsed = _parse(plan, runner, paths)
            # Locally, splitting is too quick to repay a pipeline.
            splitting = split.split(plan, replace(runner, inline=True), learned)
            manifest = _described(plan, paths, parsed, splitting)
            manifest.overlap |= previous is not None and not splitting.new_share
            schema = _write_records(plan, runner, parsed, splitting, previous, draft, manifest)
            is_cheap_and_measured = log.data.test and plan.source_rows <= _MOST_ROWS_TO_REFIT
            if log.refit and log.splits_off and (log.time or previous or is_cheap_and_measured):
                folder, own = draft / records.REFIT, manifest.model_copy()
                folder.mkdir()
                in_spill_order = {name: schema.features[name] for name in log.features}
                fitted = log.model_copy(update={"features": in_spill_order})
                whole = replace(plan, log=fitted, refit=True)
                _write_records(whole, runner, parsed, splitting, schema, folder, own)
                own.write(folder)
        finally:
            storage.remove_tree(scratch)
        if bad := [reject for piece in parsed for reject in piece.rejects]:
            rejects.write(str(draft / "rejects.jsonl"), bad)
        manifest.key = key
        manifest.write(draft)


def _described(
    plan: Plan,
    paths: Sequence[tuple[str, str]],
    parsed: Sequence[parse.Parsed],
    splitting: split.Split,
) -> RecordsManifest:
    log = plan.log
    digests = dict.fromkeys(SPLITS, 0)
    for spill in plan.spills:
        digests[spill.source] = (digests[spill.source] + parsed[spill.number].digest) % 2**64
    return RecordsManifest(
        rows_digest=key_of(digests),
        label=plan.label,
        group=log.group,
        weight=log.weight,
        file_options=log.data.file_options(),
        skipped=files.skipped_digest(paths[0][1], log.data),
        negative_rate=log.negative_rate,
        overlap=any(("train", path) in paths for source, path in paths if source != "train"),
        rejected=sum(len(piece.rejects) for piece in parsed),
        max_bad_rows=log.data.max_bad_rows,
        random_split=splitting.random,
        new_share=splitting.new_share,
        all_new=splitting.all_new,
        repeats=splitting.repeats,
    )


def _write_records(
    plan: Plan,
    runner: Runner,
    parsed: Sequence[parse.Parsed],
    splitting: split.Split,
    previous: Schema | None,
    folder: Path,
    manifest: RecordsManifest,
) -> Schema:
    """Writes a records folder, and fills in its manifest for the caller to write."""
    schema, counts = _fit(plan, runner, parsed, previous)
    spills = [spill for spill in plan.spills if not plan.refit or spill.source != "valid"]
    written = runner.map("Writing records", write.write, (plan, schema, splitting.rows), spills)
    gather.shards(plan, [shard for some in written for shard in some.shards], folder, manifest)
    manifest.images = storage.stamps(gather.pictures(schema, parsed, folder))
    schema.save(folder / "schema")
    np.save(folder / "counts.npy", counts)
    (folder / "feature_spec.json").write_text(json.dumps(records.feature_spec(schema), indent=1))
    if plan.refit:
        splitting.whole.save(folder)
    else:
        splitting.train.save(folder)
        np.save(folder / probe.FILE, np.concatenate([some.probe for some in written]))
    return schema


def _inherited(feature: Feature, previous: Schema) -> Feature:
    old = previous.features.get(feature.name)
    if old is None or old.kind != feature.kind:
        return feature
    unset = {name: getattr(old, name) for name, value in feature if value is None}
    return feature.model_copy(update={k: v for k, v in unset.items() if k in feature.fitted})


def _parse(plan: Plan, runner: Runner, paths: Sequence[tuple[str, str]]) -> list[parse.Parsed]:
    opener = replace(runner, inline=True)  # locally, cutting is too quick to repay a pipeline
    cuts = opener.map("Opening files", parse.cut, plan, list(enumerate(p for _, p in paths)))
    pieces = [(file, piece) for file, some in enumerate(cuts) for piece in some]
    parsed = runner.map("Reading rows", parse.parse, plan, list(enumerate(p for _, p in pieces)))
    rejects.check([r for piece in parsed for r in piece.rejects], plan.log.data.max_bad_rows)
    rows, file_rows = dict.fromkeys(SPLITS, 0), [0] * len(paths)
    counts = Counter[str]()
    for number, ((file, _), piece) in enumerate(zip(pieces, parsed, strict=True)):
        source = paths[file][0]
        if piece.rows:
            plan.spills.append(
                Spill(number, source, rows[source], piece.rows, piece.bounds, file, file_rows[file])
            )
        rows[source] += piece.rows
        file_rows[file] += piece.rows_read
        counts.update({word: count for word, (count, _) in piece.labels.items()})
    for source, path in paths:
        if not rows[source]:
            raise UserError(f"{path} has no rows")

    def place(word: str) -> str:
        number = next(n for n, piece in enumerate(parsed) if word in piece.labels)
        return parse.read(plan.log, pieces[number][1]).place(parsed[number].labels[word][1])

    plan.label = plan.label.fit(counts, place)
    return parsed


def _fit(
    plan: Plan, runner: Runner, parsed: Sequence[parse.Parsed], previous: Schema | None
) -> tuple[Schema, np.ndarray]:
    features = dict(plan.log.features)
    tasks: list[fit.Count | Feature] = [
        feature for feature in features.values() if feature.needs_sample()
    ]
    limits = {k: v for feature in features.values() for k, v in feature.vocabularies().items()}
    for name in limits:
        sources = [feature.name for feature in features.values() if feature.feeds(name)]
        size = sum(piece.sizes[source] for piece in parsed for source in sources)
        parts = size // fit.TOKENS_PER_TASK + 1
        tasks += [fit.Count(name, limits[name], part, parts) for part in range(parts)]
    counted: dict[str, list[pa.Table]] = {name: [] for name in limits}
    for task, result in zip(
        tasks, runner.map("Fitting features", fit.fit, plan, tasks), strict=True
    ):
        if isinstance(result, Feature):
            features[task.name] = result
        else:
            counted[task.name].append(result)
    tables = {
        name: parts[0] if len(parts) == 1 else fit.most_frequent(parts, limits[name])
        for name, parts in counted.items()
    }
    for name in tables:
        is_image = name in features and features[name].holds_images
        if previous and name in previous.vocabulary_sizes and not is_image:
            tables[name] = fit.grown(previous.tokens(name), tables[name], limits[name])
    vocabularies = {name: one_array(table["token"]) for name, table in tables.items()}
    schema = Schema.build(list(features.values()), vocabularies, plan.source_rows)
    counts = np.zeros(schema.rows, np.float32)
    for name, table in tables.items():
        first, size, _ = schema.blocks[name]
        counts[first + RESERVED : first + size] = table["count"]
    return schema, counts
