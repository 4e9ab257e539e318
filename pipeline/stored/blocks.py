"""Reads and checks stored blocks, a few at a time. Those in an object store are read ahead."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.stored import ranges, tfrecord
from clickforest.pipeline.stored.shards import Shards
from clickforest.runtime import jit, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import in_threads

_GROUP_BLOCKS = 8
_REMOTE_READS = 64
"""At once, since an object store takes tens of milliseconds to answer each."""

Line = Sequence[int]
"""Of `Records.index`."""

_IN_EVERY_BLOCK = {"ids", "values", "label", "weight"}


class RawBlock(NamedTuple):
    data: np.ndarray
    """The bytes of all the blocks of its group."""
    features: dict[str, tuple[int, int]]
    """Where each starts and ends in `data`."""
    end: int

    def stored(self, name: str) -> np.ndarray:
        start, end = self.features[name]
        return self.data[start:end]


@dataclass
class BlockReader:
    shards: Shards
    name: Callable[[int], str]
    """A shard's, from its number."""
    folder: Path

    def groups(self, lines: np.ndarray) -> Iterator[list[RawBlock]]:
        is_remote = storage.is_remote(self.shards.location)
        # Lazy, so its threads start only for a store.
        ahead = in_threads(self._record, map(list, lines), _REMOTE_READS, _REMOTE_READS)
        for start in range(0, len(lines), _GROUP_BLOCKS):
            group = lines[start : start + _GROUP_BLOCKS].tolist()
            data = None if is_remote else self._read_local(group)
            if data is None:  # locally, reading them one by one names the fault
                records = ahead if is_remote else map(self._record, group)
                data = np.frombuffer(b"".join(itertools.islice(records, len(group))), np.uint8)
            yield self._parse(group, jit.frozen(data))

    def _read_local(self, lines: Sequence[Line]) -> np.ndarray | None:
        shards, offsets, sizes, _ = zip(*lines, strict=True)
        return ranges.read([self._path(shard) for shard in shards], offsets, sizes)

    def _record(self, line: Line) -> bytes:
        shard, offset, size, _ = line
        record = self.shards.read(self.name(shard), offset, size)
        if len(record) != size:
            raise self._damaged(shard, "it is cut short")
        return record

    def _parse(self, lines: Sequence[Line], data: np.ndarray) -> list[RawBlock]:
        blocks, end = [], 0
        for shard, _, size, rows in lines:
            start, end = end, end + size
            try:
                features = tfrecord.locate(data, start, end)
            except ValueError as error:
                raise self._damaged(shard, str(error)) from None
            first, last = features.get("group", (0, 0))
            if last - first != 8 * rows or not features.keys() >= _IN_EVERY_BLOCK:
                raise self._damaged(shard, "it lacks the rows that its index lists")
            blocks.append(RawBlock(data, features, end))
        return blocks

    def _path(self, shard: int) -> str:
        return f"{self.shards.location}/{self.name(shard)}"

    def _damaged(self, shard: int, reason: str) -> UserError:
        return UserError(f"{self._path(shard)} is damaged: {reason}; delete {self.folder}")
