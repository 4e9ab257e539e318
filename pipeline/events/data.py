"""What a schema carries for its side tables, counters and histories, and how it is stored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import feed
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.events.side_tables import TableRows

_RULES, _GAPS, _SNAPSHOT = "rules.json", "gaps.npy", "state.arrow"


class Moment(NamedTuple):
    """The counters and histories after some events."""

    snapshot: pa.Table | None = None
    gaps: np.ndarray = feed.NO_EVENTS
    """The feed's last two."""

    @property
    def end(self) -> float:
        """The time of the newest event."""
        return float(self.gaps[-1, 0])

    def within(self, first: int, last: int) -> "Moment":
        """Only a range of its keys."""
        if self.snapshot is None:
            return self
        keys = self.snapshot["key"].to_numpy()
        start, stop = (
            keys.searchsorted(np.uint64(first)),
            keys.searchsorted(np.uint64(last), "right"),
        )
        return self._replace(snapshot=self.snapshot[start:stop])


class EventData(NamedTuple):
    rules: Rules
    tables: TableRows
    state: Moment = Moment()
    """At the end of the log."""

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / _RULES).write_text(self.rules.model_dump_json(indent=1))
        self.tables.save(folder)
        np.save(folder / _GAPS, self.state.gaps)
        if (snapshot := self.state.snapshot) is not None:
            with pa.ipc.new_file(str(folder / _SNAPSHOT), snapshot.schema) as file:
                file.write_table(snapshot.combine_chunks())

    @classmethod
    def load(cls, folder: Path) -> "EventData":
        rules, snapshot = Rules.model_validate_json((folder / _RULES).read_bytes()), None
        if (folder / _SNAPSHOT).exists():
            snapshot = pa.ipc.open_file(pa.memory_map(str(folder / _SNAPSHOT))).read_all()
        return cls(rules, TableRows.load(folder), Moment(snapshot, np.load(folder / _GAPS)))
