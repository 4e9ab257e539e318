"""What every task of a prepare run knows, and the spill files through which the stages talk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline import storage
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.schema import one_array

# Spill columns that are not features. No column of a file has a name like these.
LABEL, WEIGHT, GROUP, TIME = "\0label", "\0weight", "\0group", "\0time"


class Spill(NamedTuple):
    """One piece of a file, parsed and cleaned."""

    number: int
    source: str
    """The split that its file was given for."""
    first_row: int
    """Counted over the files of that split, so that nothing depends on how they were cut."""
    rows: int


def uniform(spill: Spill, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each row, by SplitMix64 from its position.

    A hash of a row's content would put equal rows in one split, and in a log with few distinct
    rows that separates clicks from non-clicks.
    """
    x = np.arange(spill.first_row, spill.first_row + spill.rows, dtype=np.uint64)
    x = (x + np.uint64(1 + (purpose << 48))) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return ((x ^ x >> np.uint64(31)) >> np.uint64(11)) / 2.0**53


@dataclass
class Plan:
    log: Log
    label: Label
    scratch: str
    spills: list[Spill] = field(default_factory=list)
    cuts: tuple[float, float] = (np.inf, np.inf)
    """Where valid and test begin, in time or in a row's random number."""

    def _path(self, number: int) -> str:
        return f"{self.scratch}/{number}.arrow"

    def write(self, number: int, columns: dict[str, pa.Array]) -> None:
        batch = pa.record_batch(list(columns.values()), names=[_key(name) for name in columns])
        with storage.create(self._path(number)) as file, pa.ipc.new_file(file, batch.schema) as out:
            out.write_batch(batch)

    def read(self, spill: Spill, names: Sequence[str]) -> dict[str, pa.Array]:
        path = self._path(spill.number)
        with storage.open_file(path) if storage.is_remote(path) else pa.memory_map(path) as file:
            table = pa.ipc.open_file(file).read_all()
        return {name: one_array(table[_key(name)]) for name in names}

    def splits(self, spill: Spill) -> np.ndarray:
        """Each row's place in SPLITS."""
        if spill.source != "train" or self.cuts[0] == np.inf:
            return np.full(spill.rows, SPLITS.index(spill.source), np.int8)
        order = self.read(spill, [TIME])[TIME].to_numpy() if self.log.time else uniform(spill, 0)
        return (order >= self.cuts[0]).astype(np.int8) + (order >= self.cuts[1])


def _key(name: str) -> str:
    return name.encode().hex()
