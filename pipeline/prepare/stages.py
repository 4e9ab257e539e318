"""Runs the stages in order."""

import json
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files, storage
from clickforest.pipeline.encoding.lexicon import RESERVED
from clickforest.pipeline.encoding.schema import Schema, one_array
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.features import Feature
from clickforest.pipeline.files import rejects
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import fit, gather, inspect, parse, write
from clickforest.pipeline.prepare.plan import Plan, Spill
from clickforest.pipeline.runner import BeamSettings, Runner, is_small
from clickforest.pipeline.stored import manifest, records


def prepare(
    log: Log,
    target: Path,
    beam: BeamSettings,
    facts: Mapping[str, Any],
    previous: Schema | None = None,
) -> None:
    """Writes `target`. With a `previous` schema, its ids and statistics keep their meaning."""
    paths = log.data.files()
    features = inspect.settle(log, [path for split, path in paths if split == "train"])
    if previous:
        features = {name: _inherited(feature, previous) for name, feature in features.items()}
    log = log.model_copy(update={"features": features})
    with manifest.publishing(target) as draft:
        scratch = f"{beam.scratch or draft.resolve()}/scratch-{uuid.uuid4().hex}"
        label = Label(column=log.label, task=log.task, positive=log.positive, negative=log.negative)
        plan = Plan(log, label, scratch)
        runner = Runner(beam, scratch, inline=is_small([path for _, path in paths]))
        try:
            parsed = _parse(plan, runner, paths)
            _split(plan, runner)
            schema, counts = _fit(plan, runner, parsed, previous)
            shards = runner.map("Writing records", write.write, (plan, schema), plan.spills)
            summary = gather.shards(plan, [shard for some in shards for shard in some], draft)
        finally:
            storage.remove_tree(scratch)
        schema.save(draft / "schema")
        np.save(draft / "counts.npy", counts)
        (draft / "feature_spec.json").write_text(json.dumps(records.feature_spec(schema), indent=1))
        if bad := [reject for piece in parsed for reject in piece.rejects]:
            rejects.write(str(draft / "rejects.jsonl"), bad)
        described = {
            "label": plan.label.model_dump(),
            "group": log.group,
            "weight": log.weight,
            "file_options": log.data.file_options().model_dump(),
            "skipped": files.skipped_digest(paths[0][1], log.data),
            "negative_rate": log.negative_rate,
            "overlap": any(("train", path) in paths for split, path in paths if split != "train"),
            "rejected": len(bad),
            "max_bad_rows": log.data.max_bad_rows,
            "images": storage.stamps(gather.pictures(schema, parsed, draft)),
        }
        manifest.write(draft, "records", {**facts, **described, **summary})


def _inherited(feature: Feature, previous: Schema) -> Feature:
    old = previous.features.get(feature.name)
    if old is None or old.kind != feature.kind:
        return feature
    unset = {name: getattr(old, name) for name, value in feature if value is None}
    return feature.model_copy(update={k: v for k, v in unset.items() if k in feature.fitted})


def _parse(plan: Plan, runner: Runner, paths: Sequence[tuple[str, str]]) -> list[parse.Parsed]:
    opener = replace(runner, inline=True)  # locally, cutting is too quick to repay a pipeline
    cuts = opener.map("Opening files", parse.cut, plan, list(enumerate(p for _, p in paths)))
    pieces = [
        (split, piece) for (split, _), some in zip(paths, cuts, strict=True) for piece in some
    ]
    parsed = runner.map("Reading rows", parse.parse, plan, list(enumerate(p for _, p in pieces)))
    rejects.check([r for piece in parsed for r in piece.rejects], plan.log.data.max_bad_rows)
    rows = dict.fromkeys(SPLITS, 0)
    counts = Counter[str]()
    for number, ((split, _), piece) in enumerate(zip(pieces, parsed, strict=True)):
        if piece.rows:
            plan.spills.append(Spill(number, split, rows[split], piece.rows, piece.bounds))
        rows[split] += piece.rows
        counts.update({word: count for word, (count, _) in piece.labels.items()})
    for split, path in paths:
        if not rows[split]:
            raise UserError(f"{path} has no rows")

    def place(word: str) -> str:
        number = next(n for n, piece in enumerate(parsed) if word in piece.labels)
        return parse.read(plan.log, pieces[number][1]).place(parsed[number].labels[word][1])

    plan.label = plan.label.fit(counts, place)
    return parsed


def _split(plan: Plan, runner: Runner) -> None:
    data = plan.log.data
    test_from = 1 - (0 if data.test else data.test_fraction)
    shares = (test_from - (0 if data.valid else data.valid_fraction), test_from)
    if shares[0] < 1:
        by_time = plan.log.time is not None
        plan.cuts = runner.map("Splitting", fit.time_cuts, plan, [shares])[0] if by_time else shares
    if not any((plan.splits(spill) == 0).any() for spill in plan.spills):
        raise plan.too_few("train")


def _fit(
    plan: Plan, runner: Runner, parsed: Sequence[parse.Parsed], previous: Schema | None
) -> tuple[Schema, np.ndarray]:
    features = dict(plan.log.features)
    tasks: list[Any] = [feature for feature in features.values() if feature.needs_sample()]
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
        is_image = name in features and features[name].form == "image"
        if previous and name in previous.vocabulary_sizes and not is_image:
            tables[name] = fit.grown(previous.tokens(name), tables[name], limits[name])
    vocabularies = {name: one_array(table["token"]) for name, table in tables.items()}
    rows = sum(spill.rows for spill in plan.spills if spill.source == "train")
    schema = Schema.build(list(features.values()), vocabularies, rows)
    counts = np.zeros(schema.rows, np.float32)
    for name, table in tables.items():
        first, size, _ = schema.blocks[name]
        counts[first + RESERVED : first + size] = table["count"]
    return schema, counts
