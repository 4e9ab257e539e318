"""The scorer of a model with side tables, counters or histories. It wraps either engine."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline.events import replay
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.events.side_tables import TableRows
from clickforest.pipeline.features import Feature
from clickforest.pipeline.values import cells
from clickforest.runtime.jit import frozen
from clickforest.serving import tables
from clickforest.serving.fields import Inputs, Row
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.keys import Keys
from clickforest.serving.live import table_updates
from clickforest.serving.live.compiled import CompiledRoute
from clickforest.serving.live.follower import Follower
from clickforest.serving.live.journal import Journal, MemoryJournal
from clickforest.serving.scorer import RawBatch, Scorer
from clickforest.serving.tables import Rows

_FEW_ROWS = 2000  # a table with no more is quicker as Python values than through Arrow


class LiveScorer(Scorer):
    """A row needs only the log's own columns. Without its time it is scored as of now."""

    has_state = True

    def __init__(self, model: Scorer, journal: Journal, follower: Follower | None = None) -> None:
        super().__init__(model.folder, model.schema, model.manifest)
        data = model.schema.events
        assert data, "the model has no side tables, counters or histories"
        self.model, self.engine, self.threads = model, model.engine, model.threads
        self.joiner = Joiner(model.schema.features.values(), data.rules)
        self.inputs, self._fields = self.joiner.inputs, Inputs(self.joiner.inputs)
        self.required = {n: own for n, own in self.joiner.own.items() if not own.is_position}
        if data.rules.clock and data.rules.clock.name not in model.inputs:
            del self.required[data.rules.clock.name]
        self.keys = Keys(self.joiner.own, optional=self.inputs)
        self.follower = follower or Follower(self.joiner, data, model.manifest, journal)
        self._route = functools.lru_cache(256)(self._new_route)
        self._one_row = self._route((), tuple(self.inputs))

    def __getattr__(self, name: str) -> Any:
        """Such as a forest's `trees`."""
        return getattr(object.__getattribute__(self, "model"), name)

    def __reduce__(self) -> tuple[object, ...]:
        """The copy has the state as it is now, in memory."""
        with self.follower.lock:
            self.follower.catch_up()
            parts = self.model, self.follower.saved(), self.follower.tables.updates
        return _from_parts, parts, self._settings()

    def _new_route(self, context: tuple[str, ...], own: tuple[str, ...]) -> CompiledRoute | None:
        if not isinstance(self.model, ForestScorer) or not self.model.encoder.row_encoder():
            return None
        return CompiledRoute(self.model, self.follower, self._fields, context, own)

    def score(self, row: Row) -> float:
        if self._one_row and type(row) is dict:
            self.keys.check_row(row)
            if (score := self._one_row.score(row)) is not None:
                return score
        return super().score(row)

    def embed(self, rows: Rows, label: str | None = None) -> np.ndarray:
        return self._in_chunks(lambda batch, _: self.model.embed(self._table(batch), label), rows)

    def model_inputs(self, rows: Rows) -> dict[str, np.ndarray]:
        batch, _ = self._as_batch(rows, None)
        return self.model.model_inputs(self._table(batch))

    def with_model(self, model: Scorer) -> Scorer:
        return LiveScorer(model, self.follower.journal, self.follower)

    def lookups(self) -> dict[str, tuple[int, int]]:
        return self.model.lookups()

    def observe(self, rows: Rows) -> None:
        if not self.joiner.live:
            return super().observe(rows)
        reader = self.follower.reader
        if batch := self._given(rows, reader.columns, reader.required, self._event_keys):
            self.follower.observe(batch)
        return None

    @functools.cached_property
    def _event_keys(self) -> Keys:
        reader = self.follower.reader
        return Keys(reader.required, optional={**self.inputs, **reader.columns})

    def update_table(self, name: str, rows: Rows) -> None:
        join = self.joiner.rules.joins[table_updates.join_number(self.joiner, name)]
        columns = table_updates.columns_of(self.joiner, join)
        if batch := self._given(rows, columns, join.key, Keys(columns)):
            self.follower.update_table(name, batch)

    def _given(
        self, rows: Rows, columns: Mapping[str, Feature], required: Sequence[str], keys: Keys
    ) -> RawBatch:
        """Rows to store. Of a table, those of the columns that it has."""
        if not tables.is_table(rows):
            dicts = tables.as_dicts(rows, columns)
            keys.check_rows(dicts)
            return dicts
        keys.check_columns(tables.names_of(rows))
        names = [*required, *tables.present(rows, columns)]
        return tables.columns_of(rows, {name: columns[name] for name in names}) if len(rows) else []

    def state_info(self) -> dict[str, float]:
        follower = self.follower
        with follower.lock:
            follower.catch_up()
            state, age = follower.state, time.time() - follower.newest
            sizes = {"age_seconds": age, "keys": state.keys, "bytes": state.nbytes}
            return {**sizes, **follower.outcomes} if self.joiner.live else {}

    def warm_up(self) -> None:
        self.model.warm_up()
        self.score({})
        self._table([{}])
        if self.joiner.live:
            self.follower.reader.warm_up(self.follower.live)

    def _as_batch(self, rows: Rows, context: Row | None) -> tuple[RawBatch, int]:
        if not tables.is_table(rows):
            return super()._as_batch(rows, context)
        required = [name for name in self.required if name not in (context or ())]
        names = [*required, *tables.present(rows, self.inputs)]
        self.keys.check_columns(names or tables.names_of(rows), context or ())
        columns = tables.columns_of(rows, {name: self.inputs[name] for name in names})
        return columns or [{}] * len(rows), len(rows)

    def _score(self, batch: RawBatch, context: Row | None, every_label: bool = False) -> np.ndarray:
        context = context or {}
        if isinstance(batch, dict):
            own, is_few = batch.keys(), _are_few_and_plain(batch)
        else:
            own, is_few = self.keys.check_rows(batch, context), True  # type: ignore[assignment]
        shared = context.keys() & self.inputs.keys()
        if not isinstance(batch, dict) and not shared.isdisjoint(own):
            return self._score([{**context, **row} for row in batch], None, every_label)
        names = tuple(sorted(shared - own)), tuple(sorted(self.inputs.keys() & own))
        route = self._route(*names) if is_few else None
        if route and (scores := route.score_many(batch, context, every_label)) is not None:
            return scores
        return self.model._score(self._completed(batch, context), None, every_label)

    def _table(self, batch: RawBatch) -> pa.Table:
        if not isinstance(batch, dict):
            self.keys.check_rows(batch)
        return pa.table(self._completed(batch, {}))

    def _column(self, name: str, values: Sequence[object]) -> pa.Array:
        values = self._fields.blanked(values)
        is_the_models = name in self.model.inputs
        return self.model._column(name, values) if is_the_models else super()._column(name, values)

    def _completed(self, batch: RawBatch, context: Row) -> dict[str, pa.Array]:
        """The raw columns of all the model's inputs."""
        if isinstance(batch, dict):
            raw, count = dict(batch), len(next(iter(batch.values())))
        else:
            given, count = self.inputs.keys() & set().union(*batch), len(batch)
            raw = {name: self._column(name, [row.get(name) for row in batch]) for name in given}
        for name in self.inputs:
            if name not in raw and (name in self.joiner.own or name in context):
                raw[name] = cells.repeated(self._column(name, [context.get(name)]), count)
        joiner, follower = self.joiner, self.follower
        times = joiner.times(raw, time.time())
        with follower.lock:
            follower.catch_up()
        raw = joiner.joined(raw, follower.tables, times)
        keys = joiner.keys(raw)
        with follower.lock:
            live = replay.read(follower.state, follower.live.gaps, keys, times)
        raw |= {name: joiner.filled(name, raw.get(name), column) for name, column in live.items()}
        return {name: raw[name] for name in self.model.inputs}


def _are_few_and_plain(columns: dict[str, pa.Array]) -> bool:
    """A narrow float's or a timestamp's text as an id would change in Python."""
    plain = (pa.string(), pa.large_string(), pa.int64(), pa.int32(), pa.float64())
    return all(len(column) <= _FEW_ROWS and column.type in plain for column in columns.values())


def _from_parts(model: Scorer, saved: bytes, updates: TableRows) -> LiveScorer:
    scorer = LiveScorer(model, MemoryJournal())
    follower = scorer.follower
    follower.tables = follower.tables._replace(updates=TableRows(*map(frozen, updates)))
    follower.restore(saved)
    return scorer
