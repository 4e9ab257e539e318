"""Reads observed events: from dicts with the row kernel where it can, and otherwise with Arrow."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.events import keys
from clickforest.pipeline.events.file_replay import outcomes_of
from clickforest.pipeline.events.joining import Joiner, Raw
from clickforest.pipeline.events.replay import Outcomes
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.categorical import Categorical
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.label import Label
from clickforest.pipeline.values.arrays import buffers, distinct
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.fields import Inputs, Row
from clickforest.serving.live import programs, row_kernel
from clickforest.serving.live.row_kernel import Live
from clickforest.serving.row_encoder import UNPACKABLE, CellReader, pack

EVENT_ID = "event_id"
_MOST_LABEL_VALUES = 100


class ItemIds(NamedTuple):
    """One history's item for each event."""

    data: np.ndarray
    offsets: np.ndarray
    places: np.ndarray | slice


class Events(NamedTuple):
    times: np.ndarray
    keys: np.ndarray
    """uint64 [events, counters and histories + 1]. The last is that of the event's id."""
    outcomes: Outcomes
    items: list[ItemIds]


class EventReader:
    def __init__(self, joiner: Joiner, label: Label, weight: str | None, live: Live) -> None:
        self._joiner, self._label, self._weight = joiner, label, weight
        self._items = [feature.of for feature in joiner.live if isinstance(feature, BuiltHistory)]
        joins, clock = joiner.rules.joins, joiner.rules.clock
        names = [name for feature in joiner.live for name in feature.by] + self._items
        for join in reversed(joins):
            names += join.key if set(join.columns).intersection(names) else []
        names += [clock.name] if clock else []
        cells = {name: joiner.inputs[name] for name in names}
        cells.setdefault(EVENT_ID, Categorical(name=EVENT_ID))
        self._reader = CellReader(Inputs(cells), None, [*cells], thorough=False)
        self._program = programs.program(joiner, [], [*cells], ([], self._items), [EVENT_ID])
        self._buffers = programs.ThreadBuffers(self._program, live)
        roles = filter(None, [label.column, weight])
        self.columns: dict[str, Feature] = cells | {n: Feature(kind="", name=n) for n in roles}
        """All that it reads."""
        self.required = [n for n in self.columns if n in joiner.own or n == label.column]
        self._labels: dict[object, float] = {}
        """The click labels' values that have been seen."""

    def from_columns(self, raw: Raw, live: Live) -> Events:
        joiner = self._joiner
        if self._label.column not in raw:
            raise UserError(f"the events lack their label, {quoted(self._label.column)}")
        times = joiner.times(raw)
        outcomes = outcomes_of(raw, self._label, self._weight, np.ones(len(times), bool))
        joined = joiner.joined(raw, live.tables, times, only=self.columns)
        ids = keys.combined([keys.token_hashes(joiner.ids(raw, EVENT_ID))], len(joiner.live))
        coded = [distinct(joiner.ids(joined, name)) for name in self._items]
        items = [ItemIds(*buffers(values), index) for values, index in coded]
        return Events(times, np.column_stack([*joiner.keys(joined), ids]), outcomes, items)

    def from_dicts(self, rows: Sequence[Row], live: Live) -> Events:
        if events := self._compiled(rows, live):
            return events
        raw = {n: f.from_python([row.get(n) for row in rows]) for n, f in self.columns.items()}
        if self._weight:
            weights = [row.get(self._weight, 1) for row in rows]
            raw[self._weight] = self.columns[self._weight].from_python(weights)
        events = self.from_columns(raw, live)
        if self._label.task == "click" and len(self._labels) < _MOST_LABEL_VALUES:
            given = (row[self._label.column] for row in rows)
            self._labels.update(zip(given, events.outcomes.label.tolist(), strict=True))
        return events

    def warm_up(self, live: Live) -> None:
        """Compiles both routes, and learns the labels' usual values."""
        clock, label = self._joiner.rules.clock, self._label
        with suppress(UserError):  # a time with a `format`
            for value in 2 * [*label.positive[:1], *label.negative[:1]] or ["0", "0"]:
                self.from_dicts([{clock.name if clock else "": 0, label.column: value}], live)

    def _outcomes(self, rows: Sequence[Row]) -> Outcomes | None:
        labels = [row.get(self._label.column) for row in rows]
        if self._label.task == "click":
            labels = list(map(self._labels.get, labels))
        weights = [row.get(self._weight, 1) for row in rows] if self._weight else [1] * len(rows)
        if not {*map(type, labels), *map(type, weights)} <= {int, float}:
            return None
        both = np.array([labels, weights], float)
        return Outcomes(*both) if np.abs(both).max() < 1e30 and min(weights) >= 0 else None

    def _compiled(self, rows: Sequence[Row], live: Live) -> Events | None:
        try:
            outcomes, data = self._outcomes(rows), pack([(), *self._reader.many(rows)])
        except UNPACKABLE:
            return None
        if outcomes is None:
            return None
        program, count = self._program, len(self._items)
        times, ends = np.empty(len(rows)), np.zeros(len(rows) * count + 1, np.int64)
        found = np.empty((len(rows), len(program.live_keys)), np.uint64)
        arguments = data, times, found, ends
        size = row_kernel.read_events(program, live, self._buffers.now, *arguments)
        while size == row_kernel.NO_ROOM:
            self._buffers.grow(program, live)
            size = row_kernel.read_events(program, live, self._buffers.now, *arguments)
        if size < 0 or times.max() == np.inf:
            return None
        text = self._buffers.now.out[:size].copy()
        items = [ItemIds(text, ends, slice(i, None, count)) for i in range(count)]
        return Events(times, found, outcomes, items)
