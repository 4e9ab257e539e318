"""The Arrow route from a log's or a request's own columns to its side tables' and to its keys."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import keys
from clickforest.pipeline.events.index import ABSENT
from clickforest.pipeline.events.rules import Join, Rules
from clickforest.pipeline.events.side_tables import SideTables, TableRows
from clickforest.pipeline.events.state import LiveFeature
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.categorical import Categorical
from clickforest.pipeline.features.counter import Counter
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.values import cells

Raw = Mapping[str, pa.Array]


class Joiner:
    def __init__(self, features: Iterable[Feature], rules: Rules) -> None:
        features, self.rules = list(features), rules
        self.live: list[LiveFeature] = [
            *(feature for feature in features if isinstance(feature, Counter)),
            *(feature for feature in features if isinstance(feature, BuiltHistory)),
        ]
        self.inputs = {feature.name: feature for feature in features if feature.has_column}
        """Every column that a row may have: the features', the keys and the time."""
        for key in (*(join.key for join in rules.joins), *(feature.by for feature in self.live)):
            for name in key:
                self.inputs.setdefault(name, Categorical(name=name, missing=rules.missing))
        if rules.clock:
            self.inputs.setdefault(rules.clock.name, rules.clock)
        self.joined_columns = [name for join in rules.joins for name in join.columns]
        given = {*self.joined_columns, *(feature.name for feature in self.live)}
        self.own = {name: feature for name, feature in self.inputs.items() if name not in given}
        """Those that nothing else gives."""

    def times(self, raw: Raw, now: float | None = None) -> np.ndarray:
        """Seconds since 1970. A row without a time is at `now`, or is refused."""
        clock, rows = self.rules.clock, len(next(iter(raw.values())))
        if clock is None:
            return np.zeros(rows)
        column = raw.get(clock.name, pa.nulls(rows))
        return _seconds(clock, cells.blanked(column, self.rules.missing), now)

    def _keys(self, raw: Raw, names: Sequence[str], owner: int) -> np.ndarray:
        return keys.combined([keys.token_hashes(self.ids(raw, name)) for name in names], owner)

    def ids(self, raw: Raw, name: str) -> pa.Array:
        column = raw.get(name, pa.nulls(len(next(iter(raw.values())))))
        return cells.ids(name, cells.blanked(column, self.rules.missing))

    def keys(self, raw: Raw) -> list[np.ndarray]:
        """For each counter and history, from columns that are `joined`."""
        names = {name for feature in self.live for name in feature.by}
        hashes = {name: keys.token_hashes(self.ids(raw, name)) for name in names}
        return [keys.combined([hashes[n] for n in f.by], i) for i, f in enumerate(self.live)]

    def joined(
        self, raw: Raw, tables: SideTables, times: np.ndarray, only: Collection[str] | None = None
    ) -> dict[str, pa.Array]:
        """With the side tables' columns. They are blank for a key that a table lacks."""
        raw = dict(raw)
        for number, join in enumerate(self.rules.joins):
            if names := [name for name in join.columns if only is None or name in only]:
                found = tables.look_up(self._keys(raw, join.key, number), times)
                columns = self.table_columns(number, tables, found, names)
                raw |= {name: self.filled(name, raw.get(name), columns[name]) for name in names}
        return raw

    def table_columns(
        self, number: int, tables: SideTables, found: np.ndarray, names: Sequence[str]
    ) -> dict[str, pa.Array]:
        """Of the rows that `look_up` has found in one table."""
        places, coded = self.rules.joins[number].columns, pa.array(found).dictionary_encode()
        numbers, index = coded.dictionary.to_numpy(), coded.indices.to_numpy()
        rows = tables.cells(numbers[numbers != ABSENT])
        for place in np.flatnonzero(numbers == ABSENT):
            rows.insert(place, [None] * len(places))
        values = dict(zip(places, zip(*rows, strict=True), strict=True))
        return {n: cells.spread_rows(self.inputs[n].from_plain(values[n]), index) for n in names}

    def filled(self, name: str, own: pa.Array | None, other: pa.Array) -> pa.Array:
        """A row's own value wins, unless it is blank."""
        if own is None or (blank := cells.is_blank(cells.blanked(own, self.rules.missing))).all():
            return other
        if not blank.any():
            return own
        feature = self.inputs[name]
        feature.clean(cells.blanked(own, feature.missing))  # names a bad value's row
        pairs = zip(blank, own.to_pylist(), other.to_pylist(), strict=True)
        return feature.from_plain([feature.plain(b if use else a) for use, a, b in pairs])

    def table_rows(self, number: int, raw: Raw) -> TableRows:
        """From the raw columns of one side table. An absent one is blank."""
        join: Join = self.rules.joins[number]
        rows = len(next(iter(raw.values())))
        for name in join.key:
            is_blank = keys.token_hashes(self.ids(raw, name)) == 0
            cells.refuse(name, raw.get(name, pa.nulls(rows)), is_blank, "is no key")
        times = np.full(rows, -np.inf)
        if join.time:
            times = _seconds(join.time, raw.get(join.time.name, pa.nulls(rows)), None)
        columns = [
            self.inputs[name].clean(
                cells.blanked(raw.get(name, pa.nulls(rows)), self.rules.missing)
            )
            for name in join.columns
        ]
        values = list(zip(*(column.to_pylist() for column in columns), strict=True))
        return TableRows.of(self._keys(raw, join.key, number), times, values)


def _seconds(clock: Time, raw: pa.Array, now: float | None) -> np.ndarray:
    seconds = clock.clean(raw).to_numpy()
    if now is not None:
        return np.where(np.isnan(seconds), now, seconds)
    cells.refuse(clock.name, raw, np.isnan(seconds), "is no time")
    return seconds
