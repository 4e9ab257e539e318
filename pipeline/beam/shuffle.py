"""A shuffle of Arrow rows, in bounded memory on every runner.

Rows go into runs in the scratch folder, and `GroupByKey` moves only references to them, since the
local runner keeps what it groups in memory. If each run had a segment for each partition, the
reads would grow with the square of the rows. So a run has at most FAN_OUT segments, and more
partitions than that are reached in several rounds, as in a radix sort.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from clickforest.pipeline.beam.context import Context
from clickforest.pipeline.beam.runs import RunBuffer, Segment
from clickforest.pipeline.partitions import PARTITION, Partition

RUN_BYTES = 32 << 20
FAN_OUT = 64


class Shuffle(beam.PTransform):
    """From tables made by `partitions.tagged` to a `Partition` for each number that has rows.

    The numbers are below `partitions`. The tables need not have one schema.
    """

    def __init__(self, partitions: int) -> None:
        super().__init__()
        self.partitions = partitions

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        pipeline, elements = tables.pipeline, tables
        for number, span in enumerate(spans(self.partitions), 1):
            write = _WriteRuns(pipeline.context, next(pipeline.step_numbers), span)
            segments = elements | f"WriteRuns{number}" >> beam.ParDo(write)
            elements = segments | f"GroupSegments{number}" >> beam.GroupByKey()
        return elements | "OpenPartitions" >> beam.ParDo(_OpenPartitions())


def spans(partitions: int) -> list[int]:
    """For each round, how many consecutive partitions share a bucket. The last has 1."""
    rounds = 1
    while FAN_OUT**rounds < partitions:
        rounds += 1
    fan_out = math.ceil(partitions ** (1 / rounds))
    return [fan_out**power for power in reversed(range(rounds))]


class _Tables:
    """Reads segments one at a time, in an order that does not depend on the runner."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self.segments = sorted(segments)

    def __iter__(self) -> Iterator[pa.Table]:
        for segment in self.segments:
            yield from segment.read()


class _WriteRuns(beam.DoFn):
    """From tables, or from a group of the round before, to (key, segment)."""

    def __init__(self, context: Context, step: int, span: int) -> None:
        self.context, self.place, self.span = context, (step, 0), span

    def start_bundle(self) -> None:
        self.buffer = RunBuffer()

    def process(self, element: Any) -> Iterator[tuple[int, Any]]:
        is_group = not isinstance(element, pa.Table)
        with self.context.guard():
            for table in _Tables(element[1]) if is_group else [element]:
                buckets = np.asarray(table[PARTITION]) // self.span
                self.buffer.add(table if self.span > 1 else table.drop_columns(PARTITION), buckets)
                if self.buffer.size >= RUN_BYTES:
                    yield from self._flush()
            if is_group:  # the next group has other buckets
                yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        with self.context.guard():
            yield from map(GlobalWindows.windowed_value, self._flush())

    def _flush(self) -> Iterator[tuple[int, Segment]]:
        buffer, self.buffer = self.buffer, RunBuffer()
        if not buffer.size or self.context.has_failed_before(self.place):
            return
        for bucket, segment in buffer.write(f"{self.context.folder}/runs").items():
            # A bucket has a key for each of its partitions, so that as many workers can share it.
            yield bucket * self.span + segment.checksum % self.span, segment


class _OpenPartitions(beam.DoFn):
    def process(self, group: Any) -> Iterator[Partition]:
        number, segments = group
        yield Partition(number, _Tables(segments))
