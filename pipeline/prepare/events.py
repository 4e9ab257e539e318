"""The steps of `prepare` for a job with side tables, counters or histories."""

import math
from collections.abc import Sequence

import numpy as np

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.events.data import EventData, Moment
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.events.replay import Feed
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.features.counter import Counter
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import tables
from clickforest.pipeline.prepare.parse import Parsed
from clickforest.pipeline.prepare.plan import Plan
from clickforest.pipeline.runner import Runner
from clickforest.runtime import imports, progress
from clickforest.runtime.errors import UserError, quoted

_SPANS, _WIDEST_RATIO, _DELAYS_IN_A_SPAN = 4, 512, 4
_LEAST_HORIZON = 3600.0
_RECENT, _SPREADSHEET_DAYS = 5e8, (20_000, 80_000)
_LEAST_EXPIRY, _SPANS_IN_AN_EXPIRY = 30 * 86_400, 8


def with_tables(log: Log) -> EventData | None:
    """None for a log that needs none of this."""
    if not (log.joins or log.keys()):
        return None
    rules = Rules(
        clock=log.clock,
        delay=log.delay,
        most_bytes=log.state_mb << 20,
        joins=log.joins,
        missing=log.data.missing,
        labels=len(log.all_labels()),
    )
    with progress.stage("Reading tables"):
        return EventData(rules, tables.read(log, Joiner(log.features.values(), rules)))


def check_table_times(plan: Plan, parsed: Sequence[Parsed]) -> None:
    """A spreadsheet's count of days would be read as seconds, so that every row held from 1970."""
    if not plan.events or not any(piece.times.max(initial=0) > _RECENT for piece in parsed):
        return
    times, (first, last) = plan.events.tables.times, _SPREADSHEET_DAYS
    for time in times[(first < times) & (times < last)][:1]:
        names = " or ".join(quoted(join.name) for join in plan.log.joins if join.time)
        raise UserError(
            f"the table {names} has the time {time:g}, which looks like a spreadsheet's number "
            "for a date; save the dates as ISO 8601 text"
        )


def default_spans(length: float, delay: float) -> list[float]:
    """Half-lives from minutes up to about half of the log. They are rounded, so that logs of a
    similar length get the same."""
    shortest = max(_DELAYS_IN_A_SPAN * delay, 1)
    longest = 60 * 2.0 ** round(math.log2(max(length / 2, 8 * shortest) / 60))
    spans = np.geomspace(max(longest / _WIDEST_RATIO, shortest), longest, _SPANS)
    return spans.round().tolist()


def backfill(plan: Plan, runner: Runner, parsed: Sequence[Parsed], previous: Schema | None) -> None:
    """Resolves the spans, stores each spill's live columns, and leaves the state in the plan."""
    if not (plan.events and plan.log.keys()):
        return
    imports.beam()
    from clickforest.pipeline.prepare.backfill import Replayed, run

    def times_of(sources: Sequence[str]) -> np.ndarray:
        spills = [spill for spill in plan.spills if spill.source in sources]
        return np.concatenate([np.zeros(0), *(parsed[spill.number].times for spill in spills)])

    known = ("train", "valid")
    length = float(np.ptp(np.quantile(times_of(known), [0.01, 0.99])))
    _resolve(plan, length, previous)
    start = Moment()
    if previous and previous.events and previous.events.state.end < times_of(known).max():
        start = previous.events.state

    def replay(start: Moment, counted: Sequence[str], sources: tuple[str, ...]) -> Moment:
        assert plan.events and plan.joiner
        spills, rules = [s for s in plan.spills if s.source in counted], plan.events.rules
        feed = Feed(rules, start, times_of(counted))
        live = plan.joiner.live
        return run(Replayed(plan, live, rules, start, feed, spills, sources, length), runner)

    # A named test file's events reach neither the training rows nor the version's state.
    end, tests = replay(start, known, known), times_of(["test"])
    if len(tests) and tests.min() >= end.end:
        replay(end, ["test"], ("test",))
    elif len(tests):
        replay(start, SPLITS, ("test",))
    plan.events = plan.events._replace(state=end)


def _resolve(plan: Plan, length: float, previous: Schema | None) -> None:
    assert plan.events
    features, longest = dict(plan.log.features), 0.0
    for name, feature in features.items():
        if isinstance(feature, Counter):
            spans = sorted(feature.spans or default_spans(length, plan.log.delay))
            resolved = {
                "spans": spans,
                "horizon": feature.horizon or max(length / 2, _LEAST_HORIZON),
                "labels": {la.column: la.task == "click" for la in plan.labels},
            }
            features[name], longest = feature.model_copy(update=resolved), max(longest, *spans)
    plan.log = plan.log.model_copy(update={"features": features})
    expiry = max(_LEAST_EXPIRY, _SPANS_IN_AN_EXPIRY * longest, 2 * length)
    if previous and previous.events:
        expiry = max(expiry, previous.events.rules.expiry)
    plan.events = plan.events._replace(
        rules=plan.events.rules.model_copy(update={"expiry": expiry})
    )
