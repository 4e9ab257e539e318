"""The scoring interface that both engines share."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding import feeds
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.runtime.errors import BadValue, UserError, quoted
from clickforest.runtime.threads import cores
from clickforest.serving import tables
from clickforest.serving.encoder import Encoder
from clickforest.serving.fields import Row
from clickforest.serving.keys import require_mapping
from clickforest.serving.locations import number_of
from clickforest.serving.lookup_counts import LookupCounts
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.samples import sample_rows
from clickforest.serving.tables import Rows

RawBatch = Sequence[Row] | dict[str, pa.Array]
"""Some rows: dicts, or raw columns."""
_CHUNK = 20_000  # not a power of two, whose strides would collide in the cache


class Ranked(NamedTuple):
    indices: np.ndarray
    scores: np.ndarray


def best(scores: np.ndarray, top: int) -> Ranked:
    """Of equal scores, the earlier comes first."""
    if isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1:
        raise UserError(f"`top` must be a whole number of 1 or more, not {quoted(top)}")
    indices = np.argsort(-scores, kind="stable")[:top]
    return Ranked(indices, scores[indices])


def _as_context(context: Row) -> Row:
    context = tables.as_row(context)
    require_mapping(context)
    return context


class Scorer:
    """Thread-safe. In a row, None, NaN, "" and an absent key are all a missing value.

    A pickle of it holds the whole version, and needs no folder.
    """

    engine = ""
    has_state = False
    """Whether it fills in the columns of side tables, counters and histories."""

    def __init__(self, folder: Path, schema: Schema, manifest: VersionManifest) -> None:
        self.folder, self.schema, self.manifest = folder, schema, manifest
        self.version = number_of(folder)
        self.inputs = schema.inputs
        self.labels = manifest.labels
        self.required = {name: own for name, own in self.inputs.items() if not own.is_position}
        """Those that a table of rows must have."""
        self.encoder = Encoder(schema)
        self.keys = self.encoder.keys
        self.threads = cores()
        """The most threads that one call of many rows uses."""
        self.lookup_counts: LookupCounts | None = None

    def score(self, row: Row) -> float:
        """The probability of a click, the predicted target, or the job's weighted `score`."""
        return float(self._score([tables.as_row(row)], None)[0])

    def score_many(self, rows: Rows) -> np.ndarray:
        """One score per row of a DataFrame, an Arrow table or a list of dicts."""
        return self._in_chunks(self._score, rows)

    @overload
    def rank(self, context: Row, candidates: Rows) -> np.ndarray: ...
    @overload
    def rank(self, context: Row, candidates: Rows, top: int) -> Ranked: ...
    def rank(self, context: Row, candidates: Rows, top: int | None = None) -> np.ndarray | Ranked:
        """Each candidate's score, in their order, with the fields it lacks taken from `context`.

        With `top`, the places and the scores of so many of the best, the best first.
        """
        scores = self._in_chunks(self._score, candidates, _as_context(context))
        return scores if top is None else best(scores, top)

    def outputs(self, rows: Rows, context: Row | None = None) -> dict[str, np.ndarray]:
        """Each label's scores. With a `context`, the rows are candidates as in `rank`."""
        every = partial(self._score, every_label=True)
        scores = self._in_chunks(every, rows, None if context is None else _as_context(context))
        return dict(zip(self.labels.names, scores.T, strict=True))

    def embed(self, rows: Rows, label: str | None = None) -> np.ndarray:
        """The matrix that the model.txt of the main label, or of another, takes."""
        raise TypeError("only the forest engine has `embed`")

    def model_inputs(self, rows: Rows) -> dict[str, np.ndarray]:
        """What the SavedModel's `serving_default` takes for these rows, by its inputs' names."""
        batch, _ = self._as_batch(rows, None)
        raw = batch if isinstance(batch, dict) else self.encoder.raw_columns(batch)
        columns, names = self.encoder.clean(raw), feeds.input_names(self.schema)
        return {names[name]: f.to_tensor(columns[name]) for name, f in self.required.items()}

    def observe(self, rows: Rows) -> None:
        """Adds events, with their time and label, to the counters and histories."""
        raise UserError("the model has no counter or history, and so takes no events")

    def update_table(self, name: str, rows: Rows) -> None:
        """Adds new rows to a side table, or changes those that it has."""
        raise UserError("the model has no side tables")

    def state_info(self) -> dict[str, float]:
        """Of the counters and histories: `age_seconds` since their newest event, `keys`, `bytes`,
        and the events so far that were `counted`, `repeated`, `in_log` or `unreadable`."""
        return {}

    def with_model(self, model: "Scorer") -> "Scorer":
        """A scorer for another model of the same schema, which shares this one's state."""
        return model

    def lookups(self) -> dict[str, tuple[int, int]]:
        """For each field, the ids seen since the first call of this, and the unknown among them."""
        self.lookup_counts = self.lookup_counts or LookupCounts(self.schema)
        return self.lookup_counts.by_field()

    def warm_up(self) -> None:
        """Compiles what the first table, `rank` or unusual value would otherwise wait for.

        It makes Arrow import pandas, which is slow, so `load` calls it only if that is done.
        """
        rows = sample_rows(self.schema)
        table = pa.table(self.encoder.raw_columns(rows))
        self.score_many(table)
        self.rank(rows[0], [{}, {}])
        LookupCounts(self.schema).add(self.encoder.from_dicts(rows))

    def _settings(self) -> dict[str, object]:
        """The attributes that a pickle restores after the model itself."""
        return {"folder": self.folder, "version": self.version, "threads": self.threads}

    def _score(self, batch: RawBatch, context: Row | None, every_label: bool = False) -> np.ndarray:
        """[rows] of the score, or [rows, labels]."""
        raise NotImplementedError

    def _column(self, name: str, values: Sequence[object]) -> pa.Array:
        return self.inputs[name].from_python(values)

    def _encode(self, batch: RawBatch, context: Row | None = None) -> Encoded:
        if isinstance(batch, dict):
            encoded = self.encoder.from_columns(batch, context)
        elif context:
            encoded = self.encoder.from_context(context, batch)
        else:
            encoded = self.encoder.from_dicts(batch)
        if self.lookup_counts:
            self.lookup_counts.add(encoded)
        return encoded

    def _as_batch(self, rows: Rows, context: Row | None) -> tuple[RawBatch, int]:
        """Rows in any form as one batch, and their number."""
        inputs = self.schema.inputs
        if type(rows) is list or not tables.is_table(rows):
            dicts = tables.as_dicts(rows, inputs)
            if isinstance(rows, Mapping):
                self.keys.check_columns(rows, context or ())
            return dicts, len(dicts)
        if position := self.schema.position:
            given = tables.present(rows, [position.name])
            inputs = {n: f for n, f in inputs.items() if n != position.name or given}
        if context:
            given = tables.present(rows, inputs.keys() & context.keys())
            inputs = {n: f for n, f in inputs.items() if n not in context or n in given}
            self.keys.check_columns(inputs or tables.names_of(rows), context)
        return tables.columns_of(rows, inputs) or [{}] * len(rows), len(rows)

    def _in_chunks(
        self,
        function: Callable[[RawBatch, Row | None], np.ndarray],
        rows: Rows,
        context: Row | None = None,
    ) -> np.ndarray:
        whole, count = self._as_batch(rows, context)
        if count <= _CHUNK:
            return function(whole, context) if count else function([{}], None)[:0]

        def run_chunk(start: int) -> np.ndarray:
            rows = slice(start, start + _CHUNK)
            batch: RawBatch = (
                {k: v[rows] for k, v in whole.items()} if isinstance(whole, dict) else whole[rows]
            )
            try:
                return function(batch, context)
            except BadValue as error:
                positions = [start + row for row in error.rows]
                raise BadValue(error.column, positions, error.reasons) from None

        with ThreadPoolExecutor(self.threads) as pool:
            return np.concatenate(list(pool.map(run_chunk, range(0, count, _CHUNK))))
