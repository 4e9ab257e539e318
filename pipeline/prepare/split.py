"""Second stage: gives each row its split, and fingerprints the rows that will be learned.

Valid and test are split off by time or at random. Two kinds of row are exceptions: a session's
rows stay together, and a row that an earlier model has learned stays in train.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.log import Data
from clickforest.pipeline.prepare import sessions
from clickforest.pipeline.prepare.plan import HASH, SESSION, TIME, Plan, Spill, uniform
from clickforest.pipeline.runner import Runner
from clickforest.pipeline.stored import learned
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.values.tokens import scrambled

_SAMPLE_ROWS = 500_000
_LEAST_OVERLAP = 0.05  # fewer rows than this may match an earlier log's by chance
_LEAST_NEW_SHARE, _FEWEST_VALID_ROWS = 0.005, 20
_MOST_HELD_OUT = 0.6  # of the new rows
_FEWEST_NEW_TIMES = 10  # new rows that share a few dates cannot be split by them
_MOST_REPEATS = 0.02  # with more equal rows than this, a row's own cells do not identify it
_CONTEXTS = (1, learned.CONTEXT_ROWS)


@dataclass(frozen=True)
class SplitRule:
    """How the rows of the training files are split."""

    cuts: tuple[float, float]
    """Where valid and test begin, in time or in a row's random number."""
    by_time: bool = False
    earlier: LearnedRows | None = None
    """The rows that stay in train."""
    new_share: float = 1.0


class Split(NamedTuple):
    rows: np.ndarray
    """How many each split has."""
    random: bool
    """Whether valid is a random sample of the training files."""
    new_share: float
    """Of the rows that the earlier model has not learned. At 0, learned ones were split off."""
    repeats: float
    """The share of rows that equal an earlier row."""
    train: LearnedRows
    """What a model learns from the train split."""
    whole: LearnedRows
    """What it learns from all rows of the training files."""
    all_new: bool
    """Whether this log and the earlier one are known to share next to no rows."""


class Assigned(NamedTuple):
    """The result for one spill."""

    rows: np.ndarray
    moved: int
    latest_times: tuple[float, float]
    """In train, and in all its rows."""
    fingerprints: dict[tuple[int, bool], np.ndarray]
    """By context, and by whether the rows are in train."""


class _Keys(NamedTuple):
    """The columns of a spill that decide its rows' splits."""

    hashes: np.ndarray
    times: np.ndarray
    """Zeros in a log without times."""
    sessions: np.ndarray | None

    @classmethod
    def read(cls, plan: Plan, spill: Spill) -> "_Keys":
        found = plan.arrays(spill, [HASH, TIME, SESSION])
        return cls(found[HASH], found.get(TIME, np.zeros(spill.rows)), found.get(SESSION))


def _random_numbers(spill: Spill, keys: _Keys) -> np.ndarray:
    """One per row in [0, 1), shared by the rows of a session."""
    numbers = uniform(spill, 0)
    if keys.sessions is None:
        return numbers
    shared = (scrambled(keys.sessions) >> np.uint64(11)) * 2.0**-53
    return np.where(keys.sessions == 0, numbers, shared)


def _old_rows(earlier: LearnedRows, keys: _Keys) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the earlier model may have learned, and those that it is sure about."""
    known, sure = earlier.recognises(keys.hashes)
    return known | (~sure & (keys.times <= earlier.latest_time)), sure


def _sample(shared: tuple[Plan, LearnedRows | None], spill: Spill) -> np.ndarray:
    """[3, some rows]: the time, and the two masks of `_old_rows`."""
    plan, earlier = shared
    keys = _Keys.read(plan, spill)
    old, sure = _old_rows(earlier, keys) if earlier else np.zeros((2, spill.rows))
    chosen = uniform(spill, 1) < _SAMPLE_ROWS / plan.source_rows
    return np.array([keys.times[chosen], old[chosen], sure[chosen]])


def _time_cuts(times: np.ndarray, shares: tuple[float, float]) -> tuple[float, float]:
    """The times at which valid and test begin. Rows of one moment stay together."""
    times, counts = np.unique(times, return_counts=True)
    before = np.append(0, counts.cumsum()) / counts.sum()
    nearest = [int(np.abs(before - share).argmin()) for share in shares]
    last = len(times) if shares[1] == 1 else min(nearest[1], len(times) - 1)
    first = last if shares[0] == shares[1] else min(nearest[0], last - 1)
    edges = np.append(times, np.inf)
    return float(edges[max(first, 0)]), float(edges[last])


def _shares(data: Data, new_share: float = 1.0) -> tuple[float, float]:
    """Where valid and test begin among the new rows, which are `new_share` of the log.

    The job's fractions are of the whole log, and hold as far as the new rows can spare them.
    """
    valid, test = 0 if data.valid else data.valid_fraction, 0 if data.test else data.test_fraction
    growth = min(1 / new_share, max(_MOST_HELD_OUT / (valid + test or 1), 1))
    test_from = 1 - growth * test
    return test_from - growth * valid, test_from


def choose_rule(plan: Plan, runner: Runner, earlier: LearnedRows | None) -> SplitRule:
    data = plan.log.data
    shares = _shares(data)
    if shares[0] == 1 or not (plan.log.time or earlier):
        return SplitRule(shares)
    samples = runner.map("Sampling rows", _sample, (plan, earlier), plan.source_spills)
    times, old, sure = np.hstack(samples)
    new = old == 0
    overlaps = (old * sure).sum() > _LEAST_OVERLAP * sure.sum()
    new_valid_rows = new.mean() * plan.source_rows * data.valid_fraction
    if not overlaps or new.mean() < _LEAST_NEW_SHARE or new_valid_rows < _FEWEST_VALID_ROWS:
        cuts = _time_cuts(times, shares) if plan.log.time else shares
        return SplitRule(cuts, by_time=bool(plan.log.time), new_share=0 if overlaps else 1)
    if plan.log.refit:  # rows that are held out are then learned all the same
        shares = _shares(data, new.mean())
    if len(np.unique(times[new])) < _FEWEST_NEW_TIMES:
        return SplitRule(shares, False, earlier, float(new.mean()))
    return SplitRule(_time_cuts(times[new], shares), True, earlier, float(new.mean()))


def _cut(rule: SplitRule, spill: Spill, keys: _Keys) -> np.ndarray:
    order = keys.times if rule.by_time else _random_numbers(spill, keys)
    return (order >= rule.cuts[0]).astype(np.int8) + (order >= rule.cuts[1])


def session_splits(plan: Plan, rule: SplitRule, spill: Spill) -> tuple[np.ndarray, np.ndarray]:
    """Each row's session, and its split by the cuts alone. Empty for held-out files."""
    if spill.source != "train":
        return np.zeros(0, np.uint64), np.zeros(0, np.int8)
    keys = _Keys.read(plan, spill)
    assert keys.sessions is not None
    return keys.sessions, _cut(rule, spill, keys)


def assign(plan: Plan, rule: SplitRule, spill: Spill, late: Iterable[pa.Table] | None) -> Assigned:
    """Stores each row's split, for `plan.splits`. `late` is the spill's from `sessions.late`."""
    keys = _Keys.read(plan, spill)
    splits, moved = _cut(rule, spill, keys), 0
    if late is not None and keys.sessions is not None:
        sessions.move(keys.sessions, splits, late)
    if rule.earlier:
        old, _ = _old_rows(rule.earlier, keys)
        moved = int(np.count_nonzero(splits[old]))
        splits[old] = 0
    plan.store_splits(spill, splits)

    train, times, hashes = splits == 0, keys.times, keys.hashes
    fingerprints = {}
    for context in _CONTEXTS:
        every = learned.fingerprints(hashes, context)
        kept = every <= learned.ceiling_for(plan.source_rows)
        for side in (True, False):
            fingerprints[context, side] = learned.union([every[kept & (train == side)]])
    latest = times[train].max(initial=-np.inf), times.max()
    return Assigned(np.bincount(splits, minlength=3), moved, latest, fingerprints)


def _are_apart(fingerprints: np.ndarray, ceiling: np.uint64, earlier: LearnedRows) -> bool:
    """The smaller log decides: a long window has few of yesterday's rows, but has all of them."""
    ceiling = min(ceiling, earlier.ceiling)
    ours, theirs = (each[each <= ceiling] for each in (fingerprints, earlier.fingerprints))
    shared = np.count_nonzero(learned.among(ours, theirs))
    return bool(shared <= _LEAST_OVERLAP * min(len(ours), len(theirs)))


def summarize(
    plan: Plan, rule: SplitRule, earlier: LearnedRows | None, assigned: Sequence[Assigned]
) -> Split:
    rows = np.sum([result.rows for result in assigned], axis=0)
    if not rows[0]:
        raise plan.too_few("train")
    for spill in plan.spills:
        if spill.source != "train":
            rows[1 if spill.source == "valid" else 2] += spill.rows

    def collected(context: int, *sides: bool) -> np.ndarray:
        return learned.union([r.fingerprints[context, side] for r in assigned for side in sides])

    sampled_rows = min(plan.source_rows, learned.MOST_FINGERPRINTS)
    repeats = max(1 - len(collected(1, True, False)) / sampled_rows, 0)
    context = learned.CONTEXT_ROWS if repeats > _MOST_REPEATS else 1
    train, held_out = collected(context, True), collected(context, False)
    latest_in_train, latest = np.max([result.latest_times for result in assigned], axis=0)
    ceiling = learned.ceiling_for(plan.source_rows)
    whole = LearnedRows(plan.identity, context, ceiling, learned.union([train, held_out]), latest)
    # A held-out row is not learned for having an equal in train.
    only_train = train[~learned.among(train, held_out)]
    random = not (plan.log.data.valid or rule.by_time or any(r.moved for r in assigned))
    in_train = replace(whole, fingerprints=only_train, latest_time=latest_in_train)
    all_new = False
    if earlier:
        all_new = _are_apart(collected(earlier.context, True, False), ceiling, earlier)
    return Split(rows, random, rule.new_share, repeats, in_train, whole, all_new)
