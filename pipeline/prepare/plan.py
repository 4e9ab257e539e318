"""What every task of a prepare run knows, and the spill files through which the stages talk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline import storage
from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.native import compiled

# Spill columns that are not features. No column of a file has a name like these.
LABEL, WEIGHT, GROUP, TIME = "\0label", "\0weight", "\0group", "\0time"
SESSION = "\0session"


class Spill(NamedTuple):
    """One piece of a file, parsed and cleaned."""

    number: int
    source: str
    """The split that its file was given for."""
    first_row: int
    """Counted over the files of that split, so that nothing depends on how they were cut."""
    rows: int
    bounds: np.ndarray
    """Where each column lies in its file."""


def uniform(spill: Spill, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each row, by SplitMix64 from its position.

    A hash of a row's content would put equal rows in one split, and in a log with few distinct
    rows that separates clicks from non-clicks.
    """
    return _split_mix(spill.first_row + 1 + (purpose << 48), spill.rows)


@compiled
def _split_mix(first: int, count: int) -> np.ndarray:
    numbers = np.empty(count)
    for i in range(count):
        x = np.uint64(first + i) * np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        numbers[i] = np.int64((x ^ x >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53
    return numbers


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

    @cached_property
    def _places(self) -> dict[str, int]:
        names = [name for name, feature in self.log.features.items() if feature.form]
        names += [LABEL, WEIGHT, GROUP, *([TIME] if self.log.time else [])]
        names += [SESSION] if self.log.session else []
        return {name: place for place, name in enumerate(names)}

    def write(self, number: int, columns: dict[str, pa.Array]) -> np.ndarray:
        """Each column is a stream of its own, since most tasks read one. Gives their bounds."""
        bounds = [0]
        with storage.create(self._path(number)) as file:
            for name in self._places:
                batch, sink = pa.record_batch([columns[name]], [""]), pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as stream:
                    stream.write_batch(batch)
                file.write(data := sink.getvalue().to_pybytes())
                bounds.append(bounds[-1] + len(data))
        return np.array(bounds)

    def read(self, spill: Spill, names: Sequence[str]) -> dict[str, pa.Array]:
        columns = {}
        with storage.open_file(self._path(spill.number)) as file:
            for name in names:
                start, stop = spill.bounds[self._places[name] :][:2].tolist()
                file.seek(start)
                columns[name] = pa.ipc.open_stream(file.read(stop - start)).read_next_batch()[0]
        return columns

    def splits(self, spill: Spill) -> np.ndarray:
        """Each row's place in SPLITS."""
        if spill.source != "train" or self.cuts[0] == np.inf:
            return np.full(spill.rows, SPLITS.index(spill.source), np.int8)
        order = self.read(spill, [TIME])[TIME].to_numpy() if self.log.time else uniform(spill, 0)
        if self.log.session and not self.log.time:
            sessions = self.read(spill, [SESSION])[SESSION].to_numpy()
            mixed = (sessions ^ sessions >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
            order = np.where(sessions == 0, order, mixed / 2.0**64)
        return (order >= self.cuts[0]).astype(np.int8) + (order >= self.cuts[1])

    def too_few(self, split: str) -> UserError:
        cause = "rows" if self.log.time is None else f"distinct times in {quoted(self.log.time)}"
        return UserError(
            f"too few {cause} to make a {split} split; add more, or give each its files"
        )
