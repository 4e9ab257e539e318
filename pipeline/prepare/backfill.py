"""The pipeline that gives every row its counters and histories, as of its own time.

spills -> ListEvents -> ByKey -> Replay -> BySpill -> StoreColumns
                                    '----> the state at the end
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from clickforest.pipeline.beam.shuffle import Shuffle
from clickforest.pipeline.beam.steps import Step
from clickforest.pipeline.events import keys, replay, stale
from clickforest.pipeline.events.data import Moment
from clickforest.pipeline.events.replay import PLACE, ROW_BITS, Feed, Outcomes, Queries, Replay
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.events.state import LiveFeature, pruned
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.label_set import LabelSet
from clickforest.pipeline.partitions import Partition, tagged
from clickforest.pipeline.prepare import labels
from clickforest.pipeline.prepare.plan import TIME, WEIGHT, Plan, Spill, key_column
from clickforest.pipeline.runner import Runner

ROWS_PER_PARTITION = 1_000_000


class Replayed(NamedTuple):
    """What every step is given."""

    plan: Plan
    live: list[LiveFeature]
    rules: Rules
    start: Moment
    feed: Feed
    spills: list[Spill]
    """Those whose events count."""
    sources: tuple[str, ...]
    """Of the spills that get their columns."""
    length: float
    """Of the log, in seconds."""

    @property
    def parts(self) -> int:
        """Of each feature's keys."""
        return sum(spill.rows for spill in self.spills) // ROWS_PER_PARTITION + 1

    def start_of(self, partition: int) -> Moment:
        return self.start.within(*keys.key_range(*divmod(partition, self.parts), self.parts))

    def queries(self, spill: Spill, times: pa.Array) -> Queries:
        if spill.source != "train" or spill.source not in self.sources:
            return Queries.fresh(times.to_numpy())
        ages = self.rules.delay + self.rules.quiet, self.length
        return stale.with_stale(times.to_numpy(), ages, self.start.end)


class Backfill(beam.PTransform):
    """From spills' numbers to a result for each that is stored, and each partition's state."""

    def __init__(self, replayed: Replayed) -> None:
        super().__init__()
        self.partitions, self.spills = len(replayed.live) * replayed.parts, len(replayed.spills)

    def expand(self, numbers: beam.PCollection) -> Any:
        replayed = (
            numbers
            | "ListEvents" >> Step(_list_events)
            | "ByKey" >> Shuffle(self.partitions)
            | "Replay" >> Step(_replay)
        )
        states = replayed | "States" >> beam.Filter(lambda x: not isinstance(x, pa.Table))
        stored = (
            replayed
            | "Answers" >> beam.Filter(lambda x: isinstance(x, pa.Table))
            | "BySpill" >> Shuffle(self.spills)
            | "StoreColumns" >> Step(_store_columns)
        )
        return states, stored


def run(replayed: Replayed, runner: Runner) -> Moment:
    """Stores the columns for `Plan.read`, and gives the state after all the events."""
    transform, rules = Backfill(replayed), replayed.rules
    expected = transform.partitions + transform.spills
    results = runner.run("Counting events", transform, replayed, transform.spills, expected)
    for number, spill in enumerate(replayed.spills):
        if spill.source in replayed.sources and number not in results:  # all its keys are blank
            list(_store_columns(replayed, Partition(number, [])))
    each = (
        results.get(("state", partition), replayed.start_of(partition).snapshot)
        for partition in range(transform.partitions)
    )
    found, gaps = [state for state in each if state is not None], replayed.feed.gaps[-2:]
    oldest = gaps[-1, 0] - rules.expiry
    return Moment(
        pruned(pa.concat_tables(found), oldest, rules.most_bytes) if found else None, gaps
    )


def _list_events(replayed: Replayed, number: int) -> Iterator[pa.Table]:
    plan, live, spill = replayed.plan, replayed.live, replayed.spills[number]
    items = [feature.of for feature in live if isinstance(feature, BuiltHistory)]
    columns = plan.read(
        spill, [TIME, *labels.columns_of(plan), *items, *(key_column(f.name) for f in live)]
    )
    label_set = LabelSet(plan.labels)
    outcomes = Outcomes.of(
        label_set, labels.targets_of(label_set, columns), columns[WEIGHT].to_numpy()
    )
    queries, wanted = replayed.queries(spill, columns[TIME]), spill.source in replayed.sources
    for owner, feature in enumerate(live):
        own = columns[key_column(feature.name)].to_numpy()
        ids = columns[feature.of] if isinstance(feature, BuiltHistory) else None
        table = replay.entries(number, queries, own, outcomes, ids, wanted)
        parts = keys.part_of(table["key"].to_numpy(), replayed.parts)
        yield tagged(table, owner * replayed.parts + parts)


def _replay(replayed: Replayed, partition: Partition) -> Iterator[Any]:
    """The answers by spill, and then the state."""
    rules, owner = replayed.rules, partition.number // replayed.parts
    own = Replay(replayed.live, owner, rules, replayed.start_of(partition.number))
    for answers in own.answers(partition.tables):
        yield tagged(answers, answers[PLACE].to_numpy() >> ROW_BITS)
    oldest = replayed.feed.gaps[-1, 0] - rules.expiry
    state = pruned(own.state.snapshot(), oldest, rules.most_bytes // replayed.parts)
    yield ("state", partition.number), state


def _store_columns(replayed: Replayed, partition: Partition) -> Iterator[tuple[int, bool]]:
    plan, spill = replayed.plan, replayed.spills[partition.number]
    queries = replayed.queries(spill, plan.read(spill, [TIME])[TIME])
    silences = replayed.feed.silences(queries)
    plan.store_live(spill, replay.assembled(replayed.live, partition.tables, silences))
    yield partition.number, True
