"""Gives each row of a log its counters and histories as they were at the row's time.

For one feature, each batch of rows becomes `entries`. Any range of keys can then be `replayed` on
its own, and the answers for a batch are `assembled` into its column.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import buckets, feed, index, kernels
from clickforest.pipeline.events.data import Moment
from clickforest.pipeline.events.kernels import NONE, Memory
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.events.state import LiveFeature, State
from clickforest.pipeline.features.counter import Counter
from clickforest.pipeline.label_set import LabelSet
from clickforest.pipeline.values.arrays import as_lists, as_matrix, gather_spans, one_array
from clickforest.runtime.jit import frozen, routine

PLACE = "\0place"
ROW_BITS = 32
"""A place is a batch's number above a query's."""
_CHUNK, _AHEAD = 100_000, 8


class Queries(NamedTuple):
    """What a batch asks for. The first are its rows, in their order."""

    rows: np.ndarray
    times: np.ndarray
    as_of: np.ndarray
    """Until when the state has its events. It is the time itself, but for a stale query."""

    @classmethod
    def fresh(cls, times: np.ndarray) -> "Queries":
        return cls(np.arange(len(times)), times, times)


class Outcomes(NamedTuple):
    """Of a batch's rows."""

    amounts: np.ndarray
    """float32 [rows, 1 + labels]: what a counter sums. NaN for a row that is no event."""
    is_positive: np.ndarray
    """Whether the main label is, so that a history takes the row."""

    @classmethod
    def of(cls, labels: LabelSet, targets: np.ndarray, weight: np.ndarray) -> "Outcomes":
        """An unknown label counts as 0. So does a late one, which later rows must not know."""
        known = np.nan_to_num(targets) * [not label.time for label in labels.labels]
        amounts = np.column_stack([weight, known * weight[:, None]])
        return cls(amounts.astype(np.float32), known[:, 0] > 0)


def entries(
    batch: int,
    queries: Queries,
    keys: np.ndarray,
    outcomes: Outcomes,
    items: pa.Array | None,
    wanted: bool = True,
) -> pa.Table:
    """`items` are a history's. Unless the batch is `wanted`, it only adds its events."""
    rows, times, as_of = queries
    is_event = ~np.isnan(outcomes.amounts[:, 0]) if items is None else outcomes.is_positive
    is_event = np.pad(is_event, (0, len(rows) - len(keys)))
    places = (batch << ROW_BITS) + np.arange(len(rows)) if wanted else np.full(len(rows), NONE)
    columns = {"key": keys[rows], "as_of": as_of, "time": times, PLACE: places}
    if items is None:
        padding = [(0, len(rows) - len(keys)), (0, 0)]
        columns["amounts"] = as_lists(np.pad(outcomes.amounts, padding, constant_values=np.nan))
    else:
        columns["item"] = items.take(pa.array(rows, mask=~is_event)).cast(pa.large_string())
    table, useful = pa.table(columns), (columns["key"] != 0) & (is_event | wanted)
    return table if useful.all() else table.filter(useful)


class Replay:
    """Of one feature's entries. Rows from the end of `start` on go on from it. Older ones see only
    the events beside them, since `start` holds their future."""

    def __init__(
        self, live: Sequence[LiveFeature], number: int, rules: Rules, start: Moment
    ) -> None:
        self.feature, self._live, self._start = live[number], live, start
        self.state, self._has_started = State(live, rules), False

    def answers(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Places and values. Afterwards, `state` has all the events."""
        for table in buckets.in_order(tables, "as_of"):
            old = int(np.searchsorted(table["as_of"].to_numpy(), self._start.end))
            yield from self._in_chunks(table[:old])
            if old < len(table):
                self._start_once()
                yield from self._in_chunks(table[old:])
        self._start_once()

    def _start_once(self) -> None:
        if not self._has_started:
            self._has_started = True
            self.state = State(self._live, self.state.rules, self._start.snapshot)

    def _in_chunks(self, table: pa.Table) -> Iterator[pa.Table]:
        for start in range(0, len(table), _CHUNK):
            chunk = table.slice(start, _CHUNK)
            answers = pa.table({PLACE: chunk[PLACE], self.feature.name: self._values(chunk)})
            is_wanted = chunk[PLACE].to_numpy() != NONE
            yield answers if is_wanted.all() else answers.filter(is_wanted)
            if self.state.nbytes > self.state.rules.most_bytes:
                self.state.forget(chunk["as_of"][-1].as_py())

    def _values(self, chunk: pa.Table) -> pa.Array:
        if isinstance(self.feature, Counter):
            amounts = as_matrix(chunk["amounts"]).astype(np.float64)
        else:
            amounts = self.state.items.add_column(one_array(chunk["item"]))
        self.state.make_room(len(chunk))
        keys, times = (chunk[name].to_numpy() for name in ("key", "time"))
        return _read_and_add(self.state, self.feature, keys, times, amounts)


def _read_and_add(
    state: State, feature: LiveFeature, keys: np.ndarray, times: np.ndarray, amounts: np.ndarray
) -> pa.Array:
    """Row by row. One whose amounts are NaN is only read."""
    arguments = state.memory, frozen(keys), frozen(times), frozen(amounts)
    if isinstance(feature, Counter):
        out = np.empty((len(keys), feature.size), np.float32)
        _replay_counter(*arguments, state.scratch(), out)
        return as_lists(out)
    ends, items = np.zeros(len(keys) + 1, int), np.empty(len(keys) * feature.max_length, np.int32)
    _replay_history(*arguments, ends, items)
    return pa.LargeListArray.from_arrays(ends, state.items.take(items[: ends[-1]]))


def read(
    state: State, gaps: np.ndarray, keys: Sequence[np.ndarray], times: np.ndarray
) -> dict[str, pa.Array]:
    """Every feature's column for rows that add nothing. `keys` are by feature."""
    nothing, columns = np.full((len(times), state.rules.amounts), np.nan), {}
    silences = feed.silences(gaps, times, times, state.rules)
    for feature, own in zip(state.features, keys, strict=True):
        columns[feature.name] = column = _read_and_add(state, feature, own, times, nothing)
        if isinstance(feature, Counter):
            matrix = as_matrix(column)
            silence = np.maximum(matrix[:, -1], silences, dtype=np.float32)
            columns[feature.name] = as_lists(np.column_stack([matrix[:, :-1], silence]))
    return columns


@routine
def _replay_counter(
    memory: Memory,
    keys: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(keys)):
        index.fetch_early(memory.slots, keys[min(i + _AHEAD, len(keys) - 1)])
        kernels.read_counter(memory, keys[i], times[i], scratch, out[i])
        if not np.isnan(amounts[i, 0]):
            kernels.add(memory, keys[i], times[i], amounts[i])


@routine
def _replay_history(
    memory: Memory,
    keys: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(keys)):
        ends[i + 1] = ends[i] + kernels.read_history(memory, keys[i], times[i], out[ends[i] :])
        if not np.isnan(amounts[i, 0]):
            kernels.add(memory, keys[i], times[i], amounts[i])


class Feed:
    """The gaps of a replayed log, on both sides of the end of its start."""

    def __init__(self, rules: Rules, start: Moment, event_times: np.ndarray) -> None:
        """An outline of the times will do."""
        self._rules, self._end = rules, start.end
        self._old = feed.extended(feed.NO_EVENTS, event_times[event_times < start.end], rules.quiet)
        self.gaps = feed.extended(start.gaps, event_times, rules.quiet)

    def silences(self, queries: Queries) -> np.ndarray:
        _, times, as_of = queries
        found = (feed.silences(gaps, as_of, times, self._rules) for gaps in (self._old, self.gaps))
        return np.where(as_of < self._end, *found)


def assembled(
    live: Sequence[LiveFeature], answers: Iterable[pa.Table], silences: np.ndarray
) -> dict[str, pa.Array]:
    """A batch's columns, with one value for each of its queries."""
    tables = list(answers)
    by_feature = [[table for table in tables if f.name in table.column_names] for f in live]
    return {f.name: _column(f, own, silences) for f, own in zip(live, by_feature, strict=True)}


def _column(feature: LiveFeature, answers: Sequence[pa.Table], silences: np.ndarray) -> pa.Array:
    places = [table[PLACE].to_numpy() & ((1 << ROW_BITS) - 1) for table in answers]
    if isinstance(feature, Counter):
        matrix = np.zeros((len(silences), feature.size), np.float32)
        for own, table in zip(places, answers, strict=True):
            matrix[own] = as_matrix(table[feature.name])
        matrix[:, -1] = silences
        return as_lists(matrix)
    lengths, starts = np.zeros((2, len(silences)), np.int64)
    items = pa.array([], pa.dictionary(pa.int32(), pa.large_string()))
    if answers:
        lists = one_array(pa.concat_tables(answers)[feature.name])
        bounds, own = lists.offsets.to_numpy(), np.concatenate(places)
        lengths[own], starts[own] = np.diff(bounds), bounds[:-1]
        items = lists.values.take(gather_spans(starts, lengths))
    return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), items)
