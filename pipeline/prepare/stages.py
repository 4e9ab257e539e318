"""Runs the stages in order, and gathers their results into the records folder."""

import json
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline import images, manifest, records, rejects, storage
from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.features import Feature
from clickforest.pipeline.label import Label
from clickforest.pipeline.lexicon import RESERVED
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import fit, inspect, parse, write
from clickforest.pipeline.prepare.plan import Plan, Spill
from clickforest.pipeline.runner import BeamSettings, Runner, is_small
from clickforest.pipeline.schema import Schema, one_array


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
            summary = _gather(plan, [shard for some in shards for shard in some], draft)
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
            "negative_rate": log.negative_rate,
            "overlap": any(("train", path) in paths for split, path in paths if split != "train"),
            "rejected": len(bad),
            "max_bad_rows": log.data.max_bad_rows,
            "images": storage.stamps(_store_images(schema, parsed, draft)),
        }
        manifest.write(draft, "records", {**facts, **described, **summary})


def _inherited(feature: Feature, previous: Schema) -> Feature:
    old = previous.features.get(feature.name)
    if old is None or old.kind != feature.kind:
        return feature
    unset = {name: getattr(old, name) for name, value in feature if value is None}
    return feature.model_copy(update={k: v for k, v in unset.items() if k in feature.fitted})


def _parse(plan: Plan, runner: Runner, paths: Sequence[tuple[str, str]]) -> list[parse.Parsed]:
    cuts = runner.map("Opening files", parse.cut, plan, list(enumerate(p for _, p in paths)))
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
        raise _empty(plan, "train")


def _empty(plan: Plan, split: str) -> UserError:
    cause = "rows" if plan.log.time is None else f"distinct times in {quoted(plan.log.time)}"
    return UserError(f"too few {cause} to make a {split} split; add more, or give each its files")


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


def _gather(plan: Plan, shards: Sequence[write.Shard], draft: Path) -> dict[str, Any]:
    rows = {}
    for split in SPLITS:
        blocks = [shard.blocks for shard in shards if shard.split == split]
        if not blocks and split != "test":
            raise _empty(plan, split)
        index = np.concatenate([np.zeros((0, 4), np.int64), *blocks])
        np.save(draft / f"{split}.index.npy", index)
        rows[split] = int(index[:, 3].sum())
        for name in (records.shard_name(split, some[0, 0]) for some in blocks):
            if storage.is_remote(plan.scratch):
                with storage.open_file(f"{plan.scratch}/{name}") as source:
                    (draft / name).write_bytes(source.read())
            else:
                shutil.move(f"{plan.scratch}/{name}", draft / name)
    weight, total, squares = np.sum([s.sums for s in shards if s.split == "train"], axis=0)
    if weight == 0:
        raise UserError(f"every training row has a weight of zero in {quoted(plan.log.weight)}")
    mean = total / weight
    deviation = max(squares / weight - mean**2, 0) ** 0.5
    return {
        "rows": rows,
        "mean": mean,
        "deviation": deviation,
        "mean_weight": weight / rows["train"],
    }


def _store_images(schema: Schema, parsed: Sequence[parse.Parsed], draft: Path) -> list[str]:
    every = []
    for name in (name for name, feature in schema.inputs.items() if feature.form == "image"):
        paths: dict[str, str] = {}
        for entry, path in (pair for piece in parsed for pair in piece.images[name].items()):
            first = paths.setdefault(entry, path)
            if os.path.normpath(first) != os.path.normpath(path) and (
                images.read(first) != images.read(path)
            ):
                raise UserError(
                    f"column {quoted(name)}: {quoted(entry)} names two different images, {first} "
                    f"and {path}; the forest knows an image by its name, so rename one"
                )
        ordered = [paths[entry] for entry in schema.tokens(name).to_pylist()]
        images.store(images.store_path(draft, schema.blocks[name].first), ordered)
        every += ordered
    return every
