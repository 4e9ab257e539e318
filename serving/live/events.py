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
from clickforest.pipeline.label_set import LabelSet
from clickforest.pipeline.values.arrays import buffers, distinct
from clickforest.runtime.errors import BadValue, UserError, quoted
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
    def __init__(self, joiner: Joiner, labels: LabelSet, weight: str | None, live: Live) -> None:
        self._joiner, self._labels, self._weight = joiner, labels, weight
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
        roles = filter(None, [*labels.names, weight])
        self.columns: dict[str, Feature] = cells | {n: Feature(kind="", name=n) for n in roles}
        """All that it reads."""
        self.required = [n for n in self.columns if n in joiner.own or n == labels.names[0]]
        self._targets: list[dict[object, float]] = [{} for _ in labels.names]
        """For each click label, those of its values that have been seen."""

    def from_columns(self, raw: Raw, live: Live) -> Events:
        joiner = self._joiner
        if raw.keys().isdisjoint(self._labels.names):
            raise UserError(f"the events lack their label, {quoted(self._labels.names[0])}")
        times = joiner.times(raw)
        outcomes = outcomes_of(raw, self._labels, self._weight, np.ones(len(times), bool))
        joined = joiner.joined(raw, live.tables, times, only=self.columns)
        ids = keys.combined([keys.token_hashes(joiner.ids(raw, EVENT_ID))], len(joiner.live))
        coded = [distinct(joiner.ids(joined, name)) for name in self._items]
        items = [ItemIds(*buffers(values), index) for values, index in coded]
        return Events(times, np.column_stack([*joiner.keys(joined), ids]), outcomes, items)

    def from_dicts(self, rows: Sequence[Row], live: Live) -> Events:
        for number, row in enumerate(rows if self._labels.labels[0].may_be_blank else ()):
            if row.keys().isdisjoint(self._labels.names):
                raise BadValue(self._labels.names[0], [number], ["the event has no label"])
        if events := self._compiled(rows, live):
            return events
        raw = {n: f.from_python([row.get(n) for row in rows]) for n, f in self.columns.items()}
        if self._weight:
            weights = [row.get(self._weight, 1) for row in rows]
            raw[self._weight] = self.columns[self._weight].from_python(weights)
        events = self.from_columns(raw, live)
        for label, seen in zip(self._labels.labels, self._targets, strict=True):
            if label.task == "click" and len(seen) < _MOST_LABEL_VALUES:
                targets = label.encode(label.clean(raw[label.column])).tolist()
                seen.update(zip((row.get(label.column) for row in rows), targets, strict=True))
        return events

    def warm_up(self, live: Live) -> None:
        """Compiles both routes, and learns the labels' usual values."""
        clock, labels = self._joiner.rules.clock, self._labels.labels
        with suppress(UserError):  # a time with a `format`
            for side in ("positive", "negative", "negative"):
                event = {la.column: [*getattr(la, side), 0][0] for la in labels}
                self.from_dicts([{clock.name if clock else "": 0, **event}], live)

    def _outcomes(self, rows: Sequence[Row]) -> Outcomes | None:
        """None if a label or a weight is unusual."""
        columns = [[row.get(self._weight, 1) for row in rows] if self._weight else [1] * len(rows)]
        for label, seen in zip(self._labels.labels, self._targets, strict=True):
            given = [row.get(label.column) for row in rows]
            columns.append(list(map(seen.get, given)) if label.task == "click" else given)
        if not all({*map(type, column)} <= {int, float} for column in columns):
            return None
        numbers = np.array(columns, float)
        if not (np.abs(numbers).max() < 1e30 and min(columns[0]) >= 0):
            return None
        return Outcomes.of(self._labels, numbers[1:].T, numbers[0])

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
