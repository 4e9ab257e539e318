"""The pipeline that splits the rows and fits the features.

    spills -> [JoinSessions] -> SplitRows -> FitStatistics -> [MergeVocabularies]

A spill's number here is its place in `plan.spills`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from clickforest.pipeline.beam.shuffle import Shuffle
from clickforest.pipeline.beam.steps import Step
from clickforest.pipeline.features import Feature
from clickforest.pipeline.partitions import Partition, tagged
from clickforest.pipeline.prepare import fit, sessions, split
from clickforest.pipeline.prepare.plan import Plan

Outputs = Any
"""A tuple of PCollections. Beam warns about an `expand` whose annotation says so."""
Fitted = tuple[range, pa.Table | Feature]
"""A statistic's partitions, and its vocabulary or its fitted feature."""


class Fitting(NamedTuple):
    """What every step is given."""

    plan: Plan
    rule: split.SplitRule
    statistics: list[fit.Statistic]


class SplitSpill(NamedTuple):
    number: int
    assigned: split.Assigned | None
    """None for a spill of the valid or test files."""


class SplitAndFit(beam.PTransform):
    """From spills' numbers to a `SplitSpill` for each, and a `Fitted` for each statistic."""

    def __init__(self, fitting: Fitting) -> None:
        super().__init__()
        plan, rule, statistics = fitting
        self.split_rows = SplitRows(plan, rule)
        self.fit_statistics = FitStatistics(statistics) if statistics else None

    def expand(self, numbers: beam.PCollection) -> Outputs:
        spills = numbers | self.split_rows
        return (spills, *(spills | self.fit_statistics)) if self.fit_statistics else (spills,)


class SplitRows(beam.PTransform):
    """Stores each row's split. In a split by time, sessions are joined over all spills first."""

    def __init__(self, plan: Plan, rule: split.SplitRule) -> None:
        super().__init__()
        self.join_sessions = JoinSessions(plan) if rule.by_time and plan.log.session else None

    def expand(self, numbers: beam.PCollection) -> beam.PCollection:
        spills = numbers | self.join_sessions if self.join_sessions else numbers
        return spills | "AssignSplits" >> Step(_assign_splits)


class JoinSessions(beam.PTransform):
    """From spills' numbers to a `Partition` for each, with its sessions that reach a late split."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.partitions = sessions.partition_count(plan.source_rows)
        self.spills = len(plan.spills)

    def expand(self, numbers: beam.PCollection) -> beam.PCollection:
        return (
            numbers
            | "ListSessions" >> Step(_list_sessions)
            | "BySession" >> Shuffle(self.partitions)
            | "FindLateSessions" >> Step(_find_late_sessions)
            | "BySpill" >> Shuffle(self.spills)
        )


class FitStatistics(beam.PTransform):
    """Counts and samples each spill once, and combines the results by partition."""

    def __init__(self, statistics: list[fit.Statistic]) -> None:
        super().__init__()
        self.statistics = len(statistics)
        self.partitions = statistics[-1].partitions.stop

    def expand(self, spills: beam.PCollection) -> Outputs:
        combined = (
            spills
            | "CountAndSample" >> Step(_count_and_sample)
            | "ByPartition" >> Shuffle(self.partitions)
            | "CombinePartitions" >> Step(_combine_partition)
        )
        if self.partitions == self.statistics:
            return (combined,)
        whole = combined | "Whole" >> beam.Filter(lambda x: not isinstance(x, pa.Table))
        parts = combined | "Parts" >> beam.Filter(lambda x: isinstance(x, pa.Table))
        return whole, parts | MergeVocabularies(self.statistics)


class MergeVocabularies(beam.PTransform):
    """From the most frequent tokens of each partition to those of each vocabulary."""

    def __init__(self, statistics: int) -> None:
        super().__init__()
        self.statistics = statistics

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        return (
            parts
            | "ByVocabulary" >> Shuffle(self.statistics)
            | "KeepMostFrequent" >> Step(_keep_most_frequent)
        )


def _list_sessions(fitting: Fitting, number: int) -> Iterator[pa.Table]:
    plan, rule, _ = fitting
    ids, splits = split.session_splits(plan, rule, plan.spills[number])
    yield sessions.of_spill(number, ids, splits, sessions.partition_count(plan.source_rows))


def _find_late_sessions(_: Fitting, partition: Partition) -> Iterator[pa.Table]:
    yield sessions.late(partition.tables)


def _assign_splits(fitting: Fitting, element: int | Partition) -> Iterator[SplitSpill]:
    plan, rule, _ = fitting
    number, late = (element, None) if isinstance(element, int) else (element.number, element.tables)
    spill = plan.spills[number]
    assigned = split.assign(plan, rule, spill, late) if spill.source == "train" else None
    yield SplitSpill(number, assigned)


def _count_and_sample(fitting: Fitting, spill: SplitSpill) -> Iterator[pa.Table]:
    plan, _, statistics = fitting
    return fit.contributions(plan, statistics, plan.spills[spill.number])


def _combine_partition(fitting: Fitting, partition: Partition) -> Iterator[Fitted | pa.Table]:
    """A tagged table, if the partition holds only a part of its vocabulary."""
    plan, _, statistics = fitting
    place = fit.owner(statistics, partition.number)
    name, limits, _, _, partitions = statistics[place]
    if not limits:
        yield partitions, fit.fitted(plan.log.features[name], partition.tables)
        return
    tokens = fit.most_frequent([fit.summed(partition.tables)], limits)
    yield (partitions, tokens) if len(partitions) == 1 else tagged(tokens, place)


def _keep_most_frequent(fitting: Fitting, partition: Partition) -> Iterator[Fitted]:
    statistic = fitting.statistics[partition.number]
    assert statistic.limits
    yield statistic.partitions, fit.most_frequent(partition.tables, statistic.limits)
