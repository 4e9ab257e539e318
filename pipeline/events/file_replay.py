"""Replays a file or a table in one process, to score it."""

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import feed, replay
from clickforest.pipeline.events.buckets import Buckets
from clickforest.pipeline.events.data import EventData
from clickforest.pipeline.events.joining import Joiner, Raw
from clickforest.pipeline.events.keys import key_range
from clickforest.pipeline.events.replay import PLACE, ROW_BITS, Feed, Outcomes, Queries, Replay
from clickforest.pipeline.events.side_tables import SideTables
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.label_set import LabelSet
from clickforest.pipeline.values import cells
from clickforest.runtime.errors import BadValue
from clickforest.runtime.threads import cores, in_threads


def outcomes_of(raw: Raw, labels: LabelSet, weight: str | None, is_event: np.ndarray) -> Outcomes:
    """Only the events' labels are read. Without the weight's column, each has 1."""
    targets, rows = np.zeros((len(is_event), len(labels))), np.flatnonzero(is_event)
    try:
        if len(rows):
            targets[rows] = labels.read({n: raw[n].take(rows) for n in labels.names if n in raw})
    except BadValue as error:
        raise BadValue(error.column, rows[error.rows].tolist(), error.reasons) from None
    weights = cells.weights(weight, raw[weight]) if weight and weight in raw else 1
    return Outcomes.of(labels, targets, np.where(is_event, weights, np.nan))


class FileReplay:
    """`add` every batch, then `run`, and then ask for each batch's `live_columns`.

    Rows with a label are events for the later ones. The stored state is not changed.
    """

    def __init__(
        self, joiner: Joiner, data: EventData, labels: LabelSet, weight: str | None
    ) -> None:
        self.joiner, self._data, self._labels, self._weight = joiner, data, labels, weight
        self._tables = SideTables(data.tables)
        self._entries, self._answers, self._times = Buckets(), Buckets(), Buckets()
        self._outlines = [np.zeros(0)]

    def joined(self, raw: Raw) -> dict[str, pa.Array]:
        return self._read(raw)[0]

    def _read(self, raw: Raw) -> tuple[dict[str, pa.Array], np.ndarray, list[np.ndarray], Outcomes]:
        """Raises for each row that cannot be replayed."""
        times = self.joiner.times(raw)
        joined = self.joiner.joined(raw, self._tables, times)
        is_event = np.zeros(len(times), bool)
        for label in self._labels.labels if self.joiner.live else ():
            if label.column in raw:
                is_event |= label.may_be_blank | ~cells.is_blank(raw[label.column])
        outcomes = outcomes_of(raw, self._labels, self._weight, is_event)
        return joined, times, self.joiner.keys(joined), outcomes

    def add(self, batch: int, raw: Raw) -> None:
        """It is thread-safe, and adds nothing if it raises."""
        joined, times, keys, outcomes = self._read(raw)
        items = [
            self.joiner.ids(joined, feature.of) if isinstance(feature, BuiltHistory) else None
            for feature in self.joiner.live
        ]
        for number, (own, ids) in enumerate(zip(keys, items, strict=True)):
            self._entries.add(
                number, replay.entries(batch, Queries.fresh(times), own, outcomes, ids)
            )
        self._times.add(batch, pa.table({"time": times}))
        event_times = times[~np.isnan(outcomes.amounts[:, 0])]
        self._outlines.append(feed.outline(event_times, self.joiner.rules.quiet))

    def run(self) -> None:
        rules, start = self.joiner.rules, self._data.state
        self._feed = Feed(rules, start, np.concatenate(self._outlines))

        def replay_feature(number: int) -> None:
            own = start.within(*key_range(number, 0, 1))
            for table in Replay(self.joiner.live, number, rules, own).answers(
                self._entries.tables(number)
            ):
                self._answers.deal(table[PLACE].to_numpy() >> ROW_BITS, table)

        list(in_threads(replay_feature, range(len(self.joiner.live)), cores()))

    def live_columns(self, batch: int) -> dict[str, pa.Array]:
        if not self.joiner.live:
            return {}
        [times] = self._times.tables(batch)
        silences = self._feed.silences(Queries.fresh(times["time"].to_numpy()))
        return replay.assembled(self.joiner.live, self._answers.tables(batch), silences)
