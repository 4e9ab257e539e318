"""A log's training rows, in parts that each fit in memory and each resemble the whole."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting import keys
from clickforest.pipeline.counting.keys import Combination
from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.totals import FOLDS, CountedRows, Counts
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.stored import strata
from clickforest.pipeline.stored.records import BLOCK_ROWS, Examples, Records

_MOST_ROWS, _MOST_BYTES = 200_000, 256 << 20


def part_rows(columns: int) -> int:
    """How many rows of so many float32 columns are held in memory at once."""
    return min(_MOST_ROWS, _MOST_BYTES // (4 * columns))


def ids_in(rows: Encoded, slots: Sequence[int]) -> np.ndarray:
    """uint32 [rows]: one key for the ids of these single fields. Unknown tokens differ."""
    ids = rows.ids[:, slots].view(np.uint32) ^ rows.hashes[:, slots]
    return keys.keys_of(np.ascontiguousarray(ids.T), tuple(range(len(slots))))


class Folding(NamedTuple):
    """Which rows must share a fold, if not those of a session."""

    slots: Sequence[int] = ()
    """Those that are equal in all of these single fields."""
    has_doubled_rows: bool = False


class TrainingLog:
    def __init__(self, records: Records, most_rows: int, seed: int) -> None:
        self.records, self.seed = records, seed
        self.sources = keys.sources_of(records.schema)
        self.smoothing = Smoothing.of(records)
        blocks = records.blocks("train")
        order = np.random.default_rng(seed).permutation(len(blocks.rows))
        parts = math.ceil(
            records.rows["train"] * records.share_of_rows / max(most_rows, BLOCK_ROWS)
        )
        self._slices = strata.deal(blocks, order, parts)
        self.first = records.slices(self._slices[0])
        self.fold_by: list[int] = []

    def fold(self, folding: Folding) -> None:
        """A log with doubled rows is cut to its first part, since a row would see its twin in
        another, and validation rows, which have twins too, could not tell."""
        self.fold_by = list(folding.slots)
        if folding.has_doubled_rows:
            del self._slices[1:]

    @property
    def parts(self) -> int:
        return len(self._slices)

    def others(self) -> Iterator[Examples]:
        """The parts after `first`."""
        return map(self.records.slices, self._slices[1:])

    def only_first(self) -> "TrainingLog":
        sample = copy(self)
        sample._slices = self._slices[:1]
        return sample

    def weight(self, rows: Examples) -> np.ndarray:
        return rows.weight / np.float32(self.records.manifest.mean_weight)

    def counted(self, rows: Examples) -> CountedRows:
        """Without `fold_by`, a session's rows share a fold, so that none sees another's label."""
        fold = np.random.default_rng(self.seed).integers(FOLDS, size=rows.rows)
        if not self.records.manifest.group:  # then records hold the session in its place
            fold = np.where(rows.group == 0, fold, rows.group % FOLDS)
        if self.fold_by:
            fold = (ids_in(rows.encoded, self.fold_by) >> 1) % FOLDS
        ids = keys.ids_of(self.sources, rows.encoded)
        return CountedRows(ids, rows.label, self.weight(rows), fold)

    def count(self, combinations: Sequence[Combination], earlier: Counts | None = None) -> Counts:
        def read() -> Iterator[CountedRows]:
            yield self.counted(self.first)
            yield from map(self.counted, self.others())

        return Counts.of(self.sources, combinations, read, self.smoothing, earlier)
