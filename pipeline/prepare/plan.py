"""What every task of a prepare run knows, and the spill files of parsed columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events.data import EventData
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.values.arrays import as_stream
from clickforest.pipeline.values.tokens import scrambled
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError, quoted

# Spill columns that are not features. No column of a file has a name like these.
WEIGHT, GROUP, TIME = "\0weight", "\0group", "\0time"
SESSION, HASH, ROW = "\0session", "\0hash", "\0row"


def key_column(feature: str) -> str:
    """The spill column of a counter's or a history's keys."""
    return f"\0key {feature}"


def label_column(label: Label) -> str:
    return f"\0label {label.column}"


def time_column(label: Label) -> str:
    return f"\0time {label.column}"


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
    file: int
    """The number of the log's file that it comes from."""
    file_row: int
    """Where in that file it starts."""


def uniform(spill: Spill, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each row, by SplitMix64 from its position.

    A hash of a row's content would put equal rows in one split, and in a log with few distinct
    rows that separates clicks from non-clicks.
    """
    first = spill.first_row + 1 + (purpose << 48)
    states = np.arange(first, first + spill.rows, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (scrambled(states) >> np.uint64(11)).view(np.int64) * 2.0**-53


def training_rows(spill: Spill, splits: np.ndarray, refit: bool) -> np.ndarray:
    """A mask. In a refit, the rows that were split off count too."""
    return np.full(spill.rows, spill.source == "train") if refit else splits == 0


@dataclass
class Plan:
    log: Log
    labels: list[Label]
    scratch: str
    identity: list[str]
    """The columns by whose cells a row is recognised in a later log."""
    shards: str
    """The folder into which workers write the shards."""
    spills: list[Spill] = field(default_factory=list)
    refit: bool = False
    """Whether the rows that were split off count as training rows."""
    events: EventData | None = None
    ends: dict[tuple[str, str], float] = field(default_factory=dict)
    """Until when a late label's conversions were logged, by the label and the files' split."""

    @property
    def joiner(self) -> Joiner | None:
        return Joiner(self.log.features.values(), self.events.rules) if self.events else None

    @property
    def source_spills(self) -> list[Spill]:
        """Those of the training files."""
        return [spill for spill in self.spills if spill.source == "train"]

    @cached_property
    def source_rows(self) -> int:
        return sum(spill.rows for spill in self.source_spills)

    def _path(self, number: int) -> str:
        return f"{self.scratch}/{number}.arrow"

    @cached_property
    def _places(self) -> dict[str, int]:
        features = [feature for feature in self.log.features.values() if feature.has_column]
        names = [key_column(f.name) if f.is_live else f.name for f in features]
        names += [time_column(label) for label in self.labels if label.time]
        names += [
            *map(label_column, self.labels),
            WEIGHT,
            GROUP,
            HASH,
            ROW,
            *([TIME] if self.log.time else []),
        ]
        names += [SESSION] if self.log.session else []
        return {name: place for place, name in enumerate(names)}

    def write(self, number: int, columns: dict[str, pa.Array]) -> np.ndarray:
        """Each column is a stream of its own, since most steps read a few. Gives their bounds."""
        bounds = [0]
        with storage.create(self._path(number)) as file:
            for name in self._places:
                file.write(data := as_stream(pa.record_batch([columns[name]], [""])))
                bounds.append(bounds[-1] + len(data))
        return np.array(bounds)

    def store_live(self, spill: Spill, columns: dict[str, pa.Array]) -> None:
        with storage.create(f"{self.scratch}/{spill.number}.live") as file:
            file.write(as_stream(pa.record_batch(columns)))

    def read_live(self, spill: Spill) -> dict[str, pa.Array]:
        """The counters and histories of its rows, followed by those of its stale rows."""
        with storage.open_file(f"{self.scratch}/{spill.number}.live") as file:
            batch = pa.ipc.open_stream(file.read()).read_next_batch()
        return dict(zip(batch.schema.names, batch.columns, strict=True))

    def read(self, spill: Spill, names: Sequence[str]) -> dict[str, pa.Array]:
        parsed = [name for name in names if name in self._places]
        columns = self._read_parsed(spill, parsed) if parsed else {}
        if len(parsed) < len(names):
            columns |= {name: live[: spill.rows] for name, live in self.read_live(spill).items()}
        return {name: columns[name] for name in names}

    def _read_parsed(self, spill: Spill, names: Sequence[str]) -> dict[str, pa.Array]:
        """Neighbouring columns are read together, since in an object store a read is a request."""
        places = np.unique([self._places[name] for name in names])
        bounds, columns = spill.bounds.tolist(), {}
        with storage.open_file(self._path(spill.number)) as file:
            for neighbours in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
                start, stop = bounds[neighbours[0]], bounds[neighbours[-1] + 1]
                file.seek(start)
                data = pa.py_buffer(file.read(stop - start))
                for place in neighbours.tolist():
                    stream = pa.ipc.open_stream(data.slice(bounds[place] - start))
                    columns[place] = stream.read_next_batch()[0]
        return {name: columns[self._places[name]] for name in names}

    def arrays(self, spill: Spill, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the named columns of numbers that the log has."""
        columns = self.read(spill, [name for name in names if name in self._places])
        return {name: column.to_numpy() for name, column in columns.items()}

    def store_splits(self, spill: Spill, splits: np.ndarray) -> None:
        with storage.create(f"{self.scratch}/{spill.number}.splits") as file:
            file.write(splits.tobytes())

    def splits(self, spill: Spill) -> np.ndarray:
        """Each row's place in SPLITS."""
        if spill.source != "train":
            return np.full(spill.rows, SPLITS.index(spill.source), np.int8)
        with storage.open_file(f"{self.scratch}/{spill.number}.splits") as file:
            return np.frombuffer(file.read(), np.int8)

    def too_few(self, split: str) -> UserError:
        cause = "rows"
        if self.log.session:
            cause = f"sessions in {quoted(self.log.session)}"
        elif self.log.time:
            cause = f"distinct times in {quoted(self.log.time_column)}"
        return UserError(
            f"too few {cause} to make a {split} split; add more, or give each its files"
        )
