"""The shuffle's files. A run holds Arrow tables, in one range of bytes for each bucket."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from clickforest.runtime import storage


class Segment(NamedTuple):
    """One bucket's bytes in a run: an Arrow stream for each schema."""

    checksum: int
    """Unlike the path, it is the same when a task runs again."""
    path: str
    start: int
    stop: int

    def read(self) -> Iterator[pa.Table]:
        with storage.open_file(self.path) as file:
            file.seek(self.start)
            streams = pa.BufferReader(file.read(self.stop - self.start))
        while streams.tell() < self.stop - self.start:
            yield pa.ipc.open_stream(streams).read_all()


class RunBuffer:
    """Rows that wait to be written as one run."""

    def __init__(self) -> None:
        self.size = 0
        self._tables: dict[int, dict[pa.Schema, list[pa.Table]]] = defaultdict(dict)

    def add(self, table: pa.Table, buckets: np.ndarray) -> None:
        """`buckets` has a number for each row."""
        if not table.num_rows:
            return
        self.size += table.nbytes
        if (buckets[1:] < buckets[:-1]).any():
            order = np.argsort(buckets, kind="stable")
            table, buckets = table.take(order), buckets[order]
        starts = [0, *(np.flatnonzero(np.diff(buckets)) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(buckets)], strict=True):
            by_schema = self._tables[int(buckets[start])]
            by_schema.setdefault(table.schema, []).append(table.slice(start, stop - start))

    def write(self, folder: str) -> dict[int, Segment]:
        """Writes the rows, and gives each bucket's segment."""
        path = f"{folder}/{uuid.uuid4().hex}.run"
        segments, start = {}, 0
        with storage.create(path) as file:
            for bucket in sorted(self._tables):
                data = memoryview(_serialized(list(self._tables.pop(bucket).values())))
                file.write(data)
                segments[bucket] = Segment(isal_zlib.crc32(data), path, start, start + len(data))
                start += len(data)
        return segments


def _serialized(groups: Sequence[Sequence[pa.Table]]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    for tables in groups:
        table = pa.concat_tables(tables).combine_chunks()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
    return sink.getvalue()
