"""One version's counters, histories and tables: its own at first, and then the journal's news."""

import copy
import io
import itertools
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import feed
from clickforest.pipeline.events.data import EventData
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.events.kernels import NONE
from clickforest.pipeline.events.side_tables import SideTables, TableRows
from clickforest.pipeline.events.state import State
from clickforest.pipeline.values.arrays import as_stream
from clickforest.runtime.errors import BadValue, Unavailable, UserError
from clickforest.runtime.jit import frozen
from clickforest.serving.live import entries, table_updates
from clickforest.serving.live.entries import Entry
from clickforest.serving.live.events import EventReader, Events
from clickforest.serving.live.journal import ENTRIES_AT_ONCE, START, Entries, Journal, Stream
from clickforest.serving.live.row_kernel import Live
from clickforest.serving.live.seen_ids import SeenIds
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.scorer import RawBatch

_MOST_AHEAD = 30 * 86_400  # seconds; further ahead, a time is in another unit or is wrong
_SWEEPS_IN_AN_EXPIRY = 8


class Follower:
    """Hold `lock` and call `catch_up` before reading `live` or `state`."""

    def __init__(
        self, joiner: Joiner, data: EventData, manifest: VersionManifest, journal: Journal
    ) -> None:
        self.joiner, self.journal, self.lock = joiner, journal, threading.Lock()
        self.tables = SideTables(TableRows(*map(frozen, data.tables)))
        self.outcomes: Counter[str] = Counter()
        """Of the journal's events so far: counted, repeated, in_log or unreadable."""
        self._created, self._log_end = manifest.created, data.state.end
        self._name = f"{manifest.key}-{manifest.created}"
        self._positions: dict[Stream, str] = {"tables": START, "events": START}
        self._bell, self._own = -1, dict[bytes, Events]()
        if saved := journal.snapshot(self._name):
            self.restore(saved)
        else:
            self._start(data.state.snapshot, data.state.gaps, SeenIds())
        self.reader = EventReader(joiner, manifest.labels, manifest.weight, self.live)
        self._follow()

    def _start(self, snapshot: pa.Table | None, gaps: np.ndarray, seen: SeenIds) -> None:
        self.state = State(self.joiner.live, self.joiner.rules, snapshot)
        self._gaps, self._seen = np.array(gaps), seen
        self._swept = self.newest
        self._publish()

    def _publish(self) -> None:
        items = self.state.items
        self.live = Live(self.state.memory, items.data, items.offsets, self._gaps, self.tables)

    @property
    def newest(self) -> float:
        """The time of the newest event."""
        return float(self._gaps[-1, 0])

    def catch_up(self) -> None:
        """Scoring goes on with what it has if the journal is away."""
        if self.journal.bell[0] != self._bell:
            with suppress(Unavailable):
                self._follow()

    def _follow(self) -> None:
        self._bell = self.journal.bell[0]
        for stream, apply in (("tables", self._update_tables), ("events", self._add_entries)):
            while found := self.journal.read(stream, self._positions[stream]):  # type: ignore
                apply(found)
                self._positions[stream] = found[-1][0]  # type: ignore[index]
                self._publish()
                if len(found) < ENTRIES_AT_ONCE:
                    break

    def observe(self, batch: RawBatch) -> None:
        """Bad events raise, and then none is added."""
        entry = entries.encode(Entry(time.time(), entries.stored_rows(batch)))
        with self.lock:
            self.catch_up()
            live = self.live
        events = self._read([_decoded(entry)], live)
        latest = max(time.time(), self._log_end) + _MOST_AHEAD
        if events.times.max() > latest:
            clock, row = self.joiner.rules.clock, int(events.times.argmax())
            raise BadValue(clock.name if clock else "", [row], ["is over 30 days in the future"])
        self._own = {entry: events}
        is_snapshot_due = self.journal.append("events", entry)
        with self.lock, suppress(Unavailable):
            self._follow()
            if is_snapshot_due:
                threading.Thread(target=self._frozen_copy()._save_snapshot).start()

    def update_table(self, table: str, batch: RawBatch) -> None:
        entry = _decoded(entries.encode(Entry(time.time(), entries.stored_rows(batch), table)))
        parts = table_updates.rows_of(self.joiner, entry, self.tables)
        entry.replaced = table_updates.replaced(self.tables.stored, parts)
        self.journal.append("tables", entries.encode(entry))
        with self.lock, suppress(Unavailable):
            self._follow()

    def _update_tables(self, found: Entries) -> None:
        for _, data in found:
            with suppress(UserError):  # it was for another version's tables
                entry = entries.decode(data)
                self.tables = table_updates.applied(self.joiner, self.tables, entry, self._created)

    def _read(self, group: Sequence[Entry], live: Live) -> Events:
        """One entry of columns, or any number of dicts."""
        if isinstance(group[0].rows, bytes):
            return self.reader.from_columns(group[0].columns(), live)
        return self.reader.from_dicts([row for entry in group for row in entry.rows], live)  # type: ignore[misc]

    def _add_entries(self, found: Entries) -> None:
        if len(found) == 1 and (events := self._own.pop(found[0][1], None)):
            self._add(events, may_be_in_log=False)
            return

        def kind(entry: Entry) -> tuple[bool, int]:
            return entry.arrived < self._created, isinstance(entry.rows, bytes) and id(entry)

        decoded = [entries.decode(data) for _, data in found]
        for (may_be_in_log, _), group in itertools.groupby(decoded, kind):
            self._add_group(list(group), may_be_in_log)

    def _add_group(self, group: Sequence[Entry], may_be_in_log: bool) -> None:
        try:
            self._add(self._read(group, self.live), may_be_in_log)
        except UserError:  # another version took them, which has another label, for one
            self.outcomes["unreadable"] += len(group) == 1
            for entry in group if len(group) > 1 else ():
                self._add_group([entry], may_be_in_log)

    def _add(self, events: Events, may_be_in_log: bool) -> None:
        times, keys, outcomes, items = events
        counts = self._seen.add(np.ascontiguousarray(keys[:, -1]))
        new = int(np.count_nonzero(counts))
        if may_be_in_log:
            counts &= times > self._log_end
        counted = int(np.count_nonzero(counts))
        self.outcomes.update(counted=counted, repeated=len(times) - new, in_log=new - counted)

        state, counters = self.state, keys.shape[1] - 1 - len(items)
        amounts = np.empty((len(times), keys.shape[1] - 1, outcomes.amounts.shape[1]))
        amounts[:, :counters] = outcomes.amounts[:, None]
        for number, (data, offsets, index) in enumerate(items, counters):
            amounts[:, number, :2] = state.items.add(frozen(data), frozen(offsets))[index]
            amounts[~outcomes.is_positive, number, 0] = NONE
        state.add(keys[:, :-1] * counts[:, None], frozen(times), amounts)

        rules = self.joiner.rules
        if counted:
            self._gaps = feed.advanced(self._gaps, times[counts], rules.quiet)
        is_sweep_due = self.newest - self._swept > rules.expiry / _SWEEPS_IN_AN_EXPIRY
        if is_sweep_due or state.nbytes > rules.most_bytes:
            self._swept = self.newest
            state.forget(min(self.newest, max(time.time(), self._log_end)))

    def _frozen_copy(self) -> "Follower":
        """Quick to take, so that the slower `saved` can run without the lock."""
        other = copy.copy(self)
        other.state, other._seen = copy.deepcopy((self.state, self._seen))
        other._positions, other._gaps = dict(self._positions), self._gaps.copy()
        return other

    def _save_snapshot(self) -> None:
        try:
            self.journal.save_snapshot(self._name, self.saved())
        except OSError as error:
            print(f"The state's snapshot was not saved: {error}", file=sys.stderr)

    def saved(self) -> bytes:
        """All that it has learned from the journal's events."""
        snapshot = as_stream(self.state.snapshot())
        arrays = {
            "position": np.array(self._positions["events"]),
            "gaps": self._gaps,
            "ids": self._seen.ids(),
            "snapshot": np.frombuffer(snapshot, np.uint8),
        }
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()

    def restore(self, saved: bytes) -> None:
        with np.load(io.BytesIO(saved)) as arrays:
            snapshot = pa.ipc.open_stream(pa.py_buffer(arrays["snapshot"])).read_all()
            self._positions["events"] = str(arrays["position"])
            self._start(snapshot, arrays["gaps"], SeenIds(arrays["ids"]))


def _decoded(entry: bytes) -> Entry:
    try:
        return entries.decode(entry)
    except ValueError:
        raise UserError("a row is a dict whose keys are the fields' names") from None
