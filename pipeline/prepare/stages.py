"""Runs the stages of `prepare` in order, from log files to a records folder."""

import json
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import Feature
from clickforest.pipeline.files import rejects
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import events, fit, gather, inspect, labels, parse, split, write
from clickforest.pipeline.prepare.plan import Plan, Spill
from clickforest.pipeline.runner import BeamSettings, Runner
from clickforest.pipeline.stored import probe, records
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.stored.manifest import key_of
from clickforest.pipeline.stored.records import RecordsManifest
from clickforest.pipeline.stored.shards import note_location
from clickforest.pipeline.values.arrays import as_stream
from clickforest.runtime import atomic, imports, storage
from clickforest.runtime.errors import UserError

_MOST_ROWS_TO_REFIT = 1_000_000  # where the split-off rows are no newer than the others


class _Fitted(NamedTuple):
    """What one records folder is written with."""

    plan: Plan
    schema: Schema
    counts: np.ndarray


def prepare(
    log: Log,
    target: Path,
    beam: BeamSettings,
    key: str,
    previous: Schema | None = None,
    learned: LearnedRows | None = None,
    *,
    shards: str | None = None,
) -> None:
    """Writes `target`.

    With a `previous` schema, its ids and statistics keep their meaning. Rows that are among the
    `learned` ones are not split off. With `shards`, a folder's URL, the workers write the shards
    there, and `target` only notes where they are.
    """
    paths = log.data.files()
    features = inspect.resolve(log, [path for source, path in paths if source == "train"])
    if previous:
        features = {name: _inherited(feature, previous) for name, feature in features.items()}
    log = log.model_copy(update={"features": features})
    identity = sorted(set(log.columns()) - {*log.outcome_columns()})
    if learned and not set(learned.columns) <= set(identity):
        learned = None
    with atomic.publishing(target) as draft:
        scratch = f"{beam.scratch or draft.resolve()}/scratch-{uuid.uuid4().hex}"
        plan = Plan(
            log,
            log.all_labels(),
            scratch,
            identity=learned.columns if learned else identity,
            shards=shards.rstrip("/") if shards else f"{scratch}/shards",
        )
        runner = Runner(beam, scratch)
        try:
            plan.events = events.with_tables(log)
            parsed = _parse(plan, runner, paths)
            labels.fit(plan, runner, [path for _, path in paths])
            events.check_table_times(plan, parsed)
            events.backfill(plan, runner, parsed, previous)
            splitting, fitted = _split_and_fit(plan, runner, parsed, previous, learned)
            manifest = _described(plan, paths, parsed, splitting)
            manifest.overlap |= previous is not None and not splitting.new_share
            written = _write_shards(runner, fitted, splitting)
            for each, results in zip(fitted, written, strict=True):
                folder = draft / records.REFIT if each.plan.refit else draft
                own = manifest.model_copy() if each.plan.refit else manifest
                folder.mkdir(exist_ok=True)
                _store(each, parsed, splitting, results, folder, own)
                if shards:
                    note_location(folder, each.plan.shards)
                else:
                    gather.fetch_shards(each.plan, results, folder)
                if each.plan.refit:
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
    train = {path for source, path in paths if source == "train"}
    digests = dict.fromkeys(SPLITS, 0)
    for spill in plan.spills:
        digests[spill.source] = (digests[spill.source] + parsed[spill.number].digest) % 2**64
    return RecordsManifest(
        rows_digest=key_of(digests),
        label=plan.labels[0],
        other_labels=plan.labels[1:],
        score=log.score,
        clock=log.clock if plan.ends else None,
        group=log.group,
        weight=log.weight,
        file_options=log.data.file_options(),
        skipped=files.skipped_digest(paths[0][1], log.data),
        negative_rate=1.0 if log.labels else log.negative_rate,  # made up for by the weights
        overlap=any(path in train for source, path in paths if source != "train"),
        rejected=sum(len(piece.rejects) for piece in parsed),
        max_bad_rows=log.data.max_bad_rows,
        random_split=splitting.random,
        new_share=splitting.new_share,
        all_new=splitting.all_new,
        repeats=splitting.repeats,
    )


def _split_and_fit(
    plan: Plan,
    runner: Runner,
    parsed: Sequence[parse.Parsed],
    previous: Schema | None,
    learned: LearnedRows | None,
) -> tuple[split.Split, list[_Fitted]]:
    """The split, and the schema of the records. That of the refit follows, if there is one."""
    imports.beam()  # only now, since `evaluate` and runs that are up to date do without it
    from clickforest.pipeline.prepare.transforms import Fitting, SplitAndFit

    log, sizes = plan.log, Counter[str]()
    for piece in parsed:
        sizes.update(piece.sizes)
    is_cheap_and_measured = log.data.test and plan.source_rows <= _MOST_ROWS_TO_REFIT
    refit = bool(log.refit and log.splits_off and (log.time or previous or is_cheap_and_measured))
    statistics = fit.statistics(plan, sizes, refit)
    rule = split.choose_rule(plan, runner, learned)

    fitting, spills = Fitting(plan, rule, statistics), len(plan.spills)
    expected = spills + len(statistics)
    results = runner.run("Fitting features", SplitAndFit(fitting), fitting, spills, expected)
    assigned = [results[number] for number in range(spills) if results[number]]
    splitting = split.summarize(plan, rule, learned, assigned)

    def fitted(plan: Plan, old: Schema | None) -> _Fitted:
        own = [(s, results.pop(s.partitions, None)) for s in statistics if s.refit == plan.refit]
        return _Fitted(plan, *fit.schema_of(plan, own, old))

    first = fitted(plan, previous)
    if not refit:
        return splitting, [first]
    in_spill_order = {name: first.schema.features[name] for name in log.features}
    whole = replace(
        plan,
        log=log.model_copy(update={"features": in_spill_order}),
        shards=f"{plan.shards}/{records.REFIT}",
        refit=True,
    )
    return splitting, [first, fitted(whole, first.schema)]


def _write_shards(
    runner: Runner, fitted: Sequence[_Fitted], splitting: split.Split
) -> list[list[write.Written]]:
    """For each records folder."""
    tasks = [
        (folder, place)
        for folder, (plan, _, _) in enumerate(fitted)
        for place, spill in enumerate(plan.spills)
        if not plan.refit or spill.source != "valid"
    ]
    shared = ([(plan, schema) for plan, schema, _ in fitted], splitting.rows)
    results = runner.map("Writing records", write.write, shared, tasks)
    written: list[list[write.Written]] = [[] for _ in fitted]
    for (folder, _), result in zip(tasks, results, strict=True):
        written[folder].append(result)
    return written


def _store(
    fitted: _Fitted,
    parsed: Sequence[parse.Parsed],
    splitting: split.Split,
    written: Sequence[write.Written],
    folder: Path,
    manifest: RecordsManifest,
) -> None:
    """Writes all of a records folder but its shards, and fills in its manifest for the caller."""
    plan, schema, counts = fitted
    gather.index(plan, [shard for some in written for shard in some.shards], folder, manifest)
    manifest.images = storage.stamps(gather.pictures(schema, parsed, folder))
    schema.events = plan.events
    schema.save(folder / "schema")
    np.save(folder / "counts.npy", counts)
    (folder / "feature_spec.json").write_text(
        json.dumps(records.feature_spec(schema, len(plan.labels)), indent=1)
    )
    if plan.refit:
        splitting.whole.save(folder)
    else:
        splitting.train.save(folder)
        np.save(folder / probe.FILE, np.concatenate([some.probe for some in written]))
        if more := [some.probe_columns for some in written if some.probe_columns is not None]:
            (folder / probe.COLUMNS_FILE).write_bytes(as_stream(pa.concat_tables(more)))


def _inherited(feature: Feature, previous: Schema) -> Feature:
    old = previous.features.get(feature.name)
    if old is None or old.kind != feature.kind:
        return feature
    unset = {name: getattr(old, name) for name, value in feature if value is None}
    return feature.model_copy(update={k: v for k, v in unset.items() if k in feature.fitted})


def _parse(plan: Plan, runner: Runner, paths: Sequence[tuple[str, str]]) -> list[parse.Parsed]:
    cuts = runner.map("Opening files", parse.cut, plan, list(enumerate(p for _, p in paths)))
    pieces = [(file, piece) for file, some in enumerate(cuts) for piece in some]
    parsed = runner.map("Reading rows", parse.parse, plan, list(enumerate(p for _, p in pieces)))
    rejects.check([r for piece in parsed for r in piece.rejects], plan.log.data.max_bad_rows)
    rows, file_rows = dict.fromkeys(SPLITS, 0), [0] * len(paths)
    counts = Counter[tuple[str, str]]()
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

    def fitted(label: Label) -> Label:
        def place(word: str) -> str:
            key = label.column, word
            number = next(n for n, piece in enumerate(parsed) if key in piece.labels)
            return parse.read(plan.log, pieces[number][1]).place(parsed[number].labels[key][1])

        return label.fit({w: n for (name, w), n in counts.items() if name == label.column}, place)

    plan.labels = list(map(fitted, plan.labels))
    return parsed
