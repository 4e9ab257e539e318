"""The gate: runs every check on a new model, and gives the first reason against it."""

from collections.abc import Iterable, Iterator

import numpy as np

from clickforest.gate import fields, labels, skill
from clickforest.gate.paired import Outcomes, paired_test
from clickforest.gate.rows import NEW, UNSURE, Incumbent, ScoredRows, score_probe
from clickforest.gate.skill import Skill
from clickforest.gate.verdict import Baseline, Comparison, Verdict
from clickforest.pipeline.encoding.encoded import Score
from clickforest.pipeline.log import Log
from clickforest.pipeline.stored import probe as probes
from clickforest.pipeline.stored.records import Examples, Records, has_label
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError, quoted

_LEAST_SHARE = 0.005  # of the rows; fewer may be learned ones that were not recognised
_REPEATS_RISE, _FEW_REPEATS = 0.25, 0.1


def judge(log: Log, records: Records, score: Score, incumbents: Iterable[Incumbent]) -> Verdict:
    """`score` gives each label by the new model, which has learned the train split alone.

    The incumbents stand for the version in service. The first that has not learned all of today's
    held-out rows is used.
    """
    splits, every = [s for s in ("valid", "test") if records.rows[s]], records.with_every_label()
    held_out = Examples.concat([every.sample(split, probes.ROWS_PER_SPLIT) for split in splits])
    scores, names = score(held_out.encoded), records.labels.names
    probe = opponent = None
    if probes.FILE in records.manifest.files:  # format 1 has none
        probe = np.load(records.folder / probes.FILE)
        opponent = _opponent(log, records, probe, score, incumbents)
    reasons, baselines = [], []
    comparisons: list[Comparison | None] = [None] * len(names)
    for number, name in enumerate(names):
        own = records.of_label(number)
        rows, own_scores = own.select(held_out), scores[has_label(held_out.label, number), number]
        baselines.append(today := _baseline(own, rows, own_scores))
        found: list[str] = []
        if opponent and name in (theirs := opponent[0].scorer.labels.names):
            incumbent = opponent[0].of_label(name) if number else opponent[0]
            scored = opponent[1].of_label(number, theirs.index(name))
            found += _broken_data(log, own, incumbent, scored, today) if len(scored.probe) else ()
            comparisons[number], reason = _compare(own, incumbent, scored)
            found += filter(None, [reason])
        elif probe is not None and not number:
            found += _broken_first_log(log, own, probe[~np.isnan(probe["label"])])
        found += _worse_than_constant(own, rows, own_scores)
        reasons += [f"for {quoted(name)}, {reason}" if number else reason for reason in found]
    others = dict(zip(names[1:], baselines[1:], strict=True))
    return Verdict(reasons[0] if reasons else None, baselines[0], comparisons[0], others)


def _baseline(records: Records, held_out: Examples, scores: np.ndarray) -> Baseline:
    """The fields are the main label's to check."""
    manifest = records.manifest
    profiles = {} if records.label_number else fields.profiles(records.schema, held_out.encoded)
    skill = Skill.of(held_out.label, scores)
    return Baseline(*skill, records.mean, manifest.deviation, manifest.repeats, profiles)


def _opponent(
    log: Log, records: Records, probe: np.ndarray, score: Score, incumbents: Iterable[Incumbent]
) -> tuple[Incumbent, ScoredRows] | None:
    found = None
    for incumbent in incumbents:
        number = incumbent.version.number
        try:
            with progress.stage(f"Comparing with version {number}"):
                found = incumbent, score_probe(log, records, probe, score, incumbent)
        except UserError as error:
            progress.say(f"Note: version {number} cannot score this log: {error}")
            return None
        if _unlearned_held_out(*found).any():
            return found
    if found:
        progress.say("Note: the version in service has learned these rows, so no test is paired")
    return found


def _unlearned(incumbent: Incumbent, rows: ScoredRows) -> np.ndarray:
    return ~np.isin(rows.first_learned_by, [UNSURE, incumbent.version.number])


def _unlearned_held_out(incumbent: Incumbent, rows: ScoredRows) -> np.ndarray:
    """A mask of the rows that neither model has learned; empty if they are too few."""
    held_out = rows.probe["split"] > 0
    mask = held_out & _unlearned(incumbent, rows)
    return mask & _is_enough(mask.sum(), held_out.sum())


def _is_enough(rows: int, among: int) -> bool:
    return rows >= max(fields.FEWEST_ROWS, _LEAST_SHARE * among)


def _broken_first_log(log: Log, records: Records, probe: np.ndarray) -> Iterator[str]:
    """A first model is not held back for its valid and test files."""
    sources, paths = zip(*log.data.files(), strict=True)
    probe = probe[probe["file"] < sources.count("train")]
    if records.label.time:  # its newest rows lack their conversions by its nature
        return
    yield from labels.empty_files(probe, paths)
    if log.time:  # without a model, a dip in the files' order may be one of a feature
        yield from labels.dips(probe, np.ones(len(probe)), paths)


def _broken_data(
    log: Log, records: Records, incumbent: Incumbent, rows: ScoredRows, today: Baseline
) -> Iterator[str]:
    """Checks each night's rows alone, as the other days of a window would hide a fault."""
    everything, unlearned = len(rows.probe), _unlearned(incumbent, rows)
    if _is_enough(unlearned.sum(), everything):
        rows = rows.take(unlearned)
    numbers, sizes = np.unique(rows.first_learned_by, return_counts=True)
    nights = {
        int(number): rows.take(rows.first_learned_by == number)
        for number, size in zip(numbers, sizes, strict=True)
        if _is_enough(size, everything)
    }
    before = incumbent.version.baseline
    if before and nights:
        smallest_share = min(len(night.probe) for night in nights.values()) / everything
        yield from _doubled_rows(records, incumbent, before, smallest_share)
        expected = fields.expected(incumbent, nights.get(NEW), today)
        for number, night in nights.items():
            known = f", in the rows of version {number}, which this log still has" * (number > NEW)
            found = _broken_night(records, incumbent, night, before, expected)
            yield from (f"{reason}{known}" for reason in found)
        if records.manifest.overlap:  # its own figure is inflated
            today.skill, today.skill_error = before.skill, before.skill_error
    if records.label.time:
        return
    paths = [path for _, path in log.data.files()]
    yield from labels.empty_files(rows.probe, paths)
    if records.task.has_classes:
        yield from labels.dips(rows.probe, rows.incumbent, paths)
    elif log.time:
        yield from labels.dips(rows.probe, np.ones(len(rows.probe)), paths)


def _broken_night(
    records: Records,
    incumbent: Incumbent,
    rows: ScoredRows,
    before: Baseline,
    expected: fields.Profiles,
) -> Iterator[str]:
    yield from labels.moves(_capped(records, rows.outcomes), before, records.task)
    yield from fields.changes(incumbent.scorer.schema, rows.encoded, expected)
    then, now = incumbent.scorer.schema.features.keys(), records.schema.features.keys()
    if then <= now:  # with fewer features, skill is lost for a reason
        usual = Skill(before.skill, before.skill_error)
        yield from skill.changes(rows, incumbent.version.number, usual, same_features=then == now)


def _doubled_rows(
    records: Records, incumbent: Incumbent, before: Baseline, night_share: float
) -> Iterator[str]:
    """A log whose rows repeat anyway has more repeats the longer it is, and is not judged."""
    now, then = records.manifest.repeats, before.repeats
    same_features = incumbent.scorer.schema.features.keys() == records.schema.features.keys()
    if now is None or then is None or then > _FEW_REPEATS or not same_features:
        return
    if now > then + max(_REPEATS_RISE * night_share, then, 0.02):
        yield f"{now:.0%} of the rows are repeats, against {then:.0%} before: some may be doubled"


def _capped(records: Records, outcomes: Outcomes) -> Outcomes:
    return Outcomes(*records.capped(outcomes.label, outcomes.weight), outcomes.group)


def _compare(
    records: Records, incumbent: Incumbent, rows: ScoredRows
) -> tuple[Comparison | None, str | None]:
    rows, number = rows.take(_unlearned_held_out(incumbent, rows)), incumbent.version.number
    if not len(rows.probe):
        return None, None
    test = paired_test(
        _capped(records, rows.outcomes), rows.candidate, rows.incumbent, records.task
    )
    comparison = Comparison(number, len(rows.probe), *test)
    if not test.clearly_worse:
        return comparison, None
    return comparison, (
        f"it is worse than version {number}: its loss is {test.loss:.4g} against "
        f"{test.other_loss:.4g}, on {comparison.rows:,} rows that neither has learned"
    )


def _worse_than_constant(records: Records, held_out: Examples, scores: np.ndarray) -> Iterator[str]:
    if held_out.rows < fields.FEWEST_ROWS or not np.ptp(held_out.label):
        return
    outcomes = _capped(records, Outcomes(*held_out[1:]))
    test = paired_test(outcomes, scores, np.full(held_out.rows, records.mean), records.task)
    if test.clearly_worse:
        yield (
            f"it is worse than a constant: its loss is {test.loss:.4g} against "
            f"{test.other_loss:.4g}, on {held_out.rows:,} held-out rows"
        )
