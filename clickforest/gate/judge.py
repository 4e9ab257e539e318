"""The gate: runs every check on a new model, and gives the first reason against it."""

from collections.abc import Iterable, Iterator

import numpy as np

from clickforest.gate import fields, labels
from clickforest.gate.rows import Incumbent, ScoredRows, score_probe
from clickforest.gate.statistics import Outcomes, Skill, paired_test, skill
from clickforest.gate.verdict import Baseline, Comparison, Verdict
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.log import Log
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored import probe as probes
from clickforest.pipeline.stored.records import Examples, Records
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError

_FEWEST_ROWS = 30
_LEAST_NEW_SHARE = 0.005  # fewer may be learned rows that were not recognised
_CLEARLY = 3  # standard errors
_KEPT_SKILL = 0.6
_LEAK_FACTOR = 5  # by which the share of wrongly ordered pairs falls
_REPEATS_RISE = 0.25


def judge(log: Log, records: Records, score: Score, incumbents: Iterable[Incumbent]) -> Verdict:
    """`score` is the new model, which has learned the train split alone.

    The incumbents stand for the version in service. The first that has not learned all of today's
    held-out rows is used.
    """
    splits = [split for split in ("valid", "test") if records.rows[split]]
    held_out = Examples.concat([records.sample(s, probes.ROWS_PER_SPLIT) for s in splits])
    scores = score(held_out.encoded)
    own = skill(held_out.label, scores)
    baseline = Baseline(
        own.value,
        own.error,
        records.mean,
        records.manifest.deviation,
        records.manifest.repeats,
        fields.profiles(records.schema, held_out.encoded),
    )
    reasons: list[str] = []
    comparison = None
    if probes.FILE in records.manifest.files:  # format 1 has none
        probe = np.load(records.folder / probes.FILE)
        incumbent, rows = _opponent(log, records, probe, score, incumbents)
        reasons += _label_gaps(log, probe, records.task, has_incumbent=incumbent is not None)
        if incumbent and rows:
            reasons += _broken_data(records, rows, incumbent, baseline)
            comparison, reason = _compare(records, rows, incumbent.number)
            reasons += filter(None, [reason])
    reasons += _worse_than_constant(records, held_out, scores)
    return Verdict(reasons[0] if reasons else None, baseline, comparison)


def _unlearned(rows: ScoredRows) -> np.ndarray:
    """A mask of the rows that neither model has learned; empty if they are too few."""
    held_out = rows.split > 0
    mask = held_out & rows.new
    enough = mask.sum() >= max(_FEWEST_ROWS, _LEAST_NEW_SHARE * held_out.sum())
    return mask & enough


def _opponent(
    log: Log, records: Records, probe: np.ndarray, score: Score, incumbents: Iterable[Incumbent]
) -> tuple[Incumbent | None, ScoredRows | None]:
    incumbent = rows = None
    for incumbent in incumbents:
        try:
            with progress.stage(f"Comparing with version {incumbent.number}"):
                rows = score_probe(log, records, probe, score, incumbent)
        except UserError as error:
            progress.say(f"Note: version {incumbent.number} cannot score this log: {error}")
            return incumbent, None
        if _unlearned(rows).any():
            return incumbent, rows
    if incumbent:
        progress.say(
            f"Note: version {incumbent.number} has learned these rows, so no test is paired"
        )
    return incumbent, rows


def _label_gaps(log: Log, probe: np.ndarray, task: Task, has_incumbent: bool) -> Iterator[str]:
    """A first model is not held back for its valid and test files."""
    sources, paths = zip(*log.data.files(), strict=True)
    if not has_incumbent:
        probe = probe[probe["file"] < sources.count("train")]
    return labels.gaps(probe, paths, task)


def _broken_data(
    records: Records, rows: ScoredRows, incumbent: Incumbent, today: Baseline
) -> Iterator[str]:
    """Also notes in `today` which fields are new each night, as that is no fault the next time."""
    before, schema = incumbent.baseline, incumbent.scorer.schema
    if before is None:
        return
    # In a window of several days, a fault shows only in the day that is new.
    enough = rows.new.sum() >= max(fields.FEWEST_ROWS, _LEAST_NEW_SHARE * len(rows.new))
    recent = np.flatnonzero(rows.new) if enough else np.arange(len(rows.new))
    if len(recent) < fields.FEWEST_ROWS:
        return
    yield from labels.moves(rows.outcomes.label[recent], before, records.task)
    encoded = rows.encoded.take(recent)
    kept = {name: then for name, then in before.fields.items() if name in today.fields}
    yield from fields.changes(schema, encoded, kept)
    for name, profile in fields.profiles(schema, encoded).items():
        if name in today.fields:
            today.fields[name].commonest = max(today.fields[name].commonest, profile.commonest)
    same_features = schema.features.keys() == records.schema.features.keys()
    if same_features and None not in (today.repeats, before.repeats):
        yield from _doubled_rows(today.repeats or 0, before.repeats or 0)
    if schema.features.keys() <= records.schema.features.keys():  # with fewer, skill is lost
        yield from _changed_skill(rows, recent, incumbent.number, before, today, same_features)


def _doubled_rows(now: float, before: float) -> Iterator[str]:
    """A log whose rows repeat anyway has more repeats the longer it is."""
    if before < 0.1 and now > before + _REPEATS_RISE:
        yield f"{now:.0%} of the rows are repeats, against {before:.0%} before: some may be doubled"


def _changed_skill(
    rows: ScoredRows,
    recent: np.ndarray,
    number: int,
    before: Baseline,
    today: Baseline,
    same_features: bool,
) -> Iterator[str]:
    """Labels that no longer go with their rows, or that a feature now gives away.

    The paired test cannot see these: on shuffled labels, a model that knows nothing wins.
    """

    def of(scores: np.ndarray, chosen: np.ndarray) -> Skill:
        return skill(rows.outcomes.label[chosen], scores[chosen])

    def has_lost(now: Skill, then: Skill, kept: float) -> bool:
        clear = then.value - now.value > _CLEARLY * np.hypot(now.error, then.error)
        return clear and now.value < kept * then.value

    def auc(measured: Skill) -> str:
        return f"{measured.value + 0.5:.3f}"

    usual = Skill(before.skill, before.skill_error)
    train, held_out = recent[rows.split[recent] == 0], recent[rows.split[recent] > 0]
    old, new = of(rows.incumbent, recent), of(rows.candidate, held_out)
    old_in_train, old_held_out = of(rows.incumbent, train), of(rows.incumbent, held_out)
    regained = new.value > max(_KEPT_SKILL * usual.value, _CLEARLY * new.error)
    if old.value < min(-_CLEARLY * old.error, -usual.value / 2) and has_lost(old, usual, 1):
        yield f"version {number} has an AUC of {auc(old)} on these rows: labels may be reversed"
    elif not regained and any(has_lost(s, usual, _KEPT_SKILL) for s in (old, old_held_out)):
        yield (
            f"neither version {number} (AUC {auc(min(old, old_held_out))}) nor the new one "
            f"({auc(new)}) predicts these labels, where the AUC was {auc(usual)}: they may be "
            "shuffled, or joined to the wrong rows"
        )
    elif has_lost(old_in_train, old_held_out, _KEPT_SKILL / 2):
        yield (
            f"version {number} has an AUC of {auc(old_held_out)} on the held-out rows and of "
            f"{auc(old_in_train)} on the training rows, whose labels may be shuffled"
        )
    own = Skill(today.skill, today.skill_error)
    far_better = _LEAK_FACTOR * (0.5 - own.value) < 0.5 - usual.value
    if same_features and far_better and has_lost(usual, own, 1) and has_lost(old, own, 1):
        yield f"the AUC rose from {auc(usual)} to {auc(own)}: a feature may now give the label away"


def _capped(records: Records, outcomes: Outcomes) -> Outcomes:
    return Outcomes(*records.capped(outcomes.label, outcomes.weight), outcomes.group)


def _compare(
    records: Records, rows: ScoredRows, number: int
) -> tuple[Comparison | None, str | None]:
    mask = _unlearned(rows)
    if not mask.any():
        return None, None
    outcomes = _capped(records, rows.outcomes.take(mask))
    test = paired_test(outcomes, rows.candidate[mask], rows.incumbent[mask], records.task)
    comparison = Comparison(number, int(mask.sum()), *test)
    if not test.clearly_worse:
        return comparison, None
    return comparison, (
        f"it is worse than version {number}: its loss is {test.loss:.4g} against "
        f"{test.other_loss:.4g}, on {comparison.rows:,} rows that neither has learned"
    )


def _worse_than_constant(records: Records, held_out: Examples, scores: np.ndarray) -> Iterator[str]:
    if held_out.rows < _FEWEST_ROWS or not np.ptp(held_out.label):
        return
    outcomes = _capped(records, Outcomes(*held_out[1:]))
    test = paired_test(outcomes, scores, np.full(held_out.rows, records.mean), records.task)
    if test.clearly_worse:
        yield (
            f"it is worse than a constant: its loss is {test.loss:.4g} against "
            f"{test.other_loss:.4g}, on {held_out.rows:,} held-out rows"
        )
