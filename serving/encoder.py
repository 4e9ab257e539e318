"""Encodes raw rows: with the compiled row encoder where it can, and otherwise with Arrow."""

import functools
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from clickforest.pipeline.encoding import schema as schemas
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.values import cells
from clickforest.serving.fields import Inputs, Row
from clickforest.serving.keys import Keys
from clickforest.serving.row_encoder import RowEncoder


class Encoder:
    def __init__(self, schema: schemas.Schema) -> None:
        self.schema, self.fields = schema, Inputs(schema.inputs)
        self.keys = Keys(schema.inputs)
        each = [feature.steps(schema) for feature in schema.features.values()]
        steps = [step for steps in each for step in steps or ()]
        self._has_steps = all(each)
        self._read_together = {c for step in steps if len(step.columns) > 1 for c in step.columns}
        self._row_encoders = functools.lru_cache(256)(
            functools.partial(RowEncoder, schema, self.fields, self.keys, steps)
        )

    def row_encoder(self, context: frozenset[str] = frozenset()) -> RowEncoder | None:
        """None if a feature has no steps."""
        return self._row_encoders(context) if self._has_steps else None

    def raw_columns(self, rows: Sequence[Row]) -> dict[str, pa.Array]:
        self.keys.check_rows(rows)
        inputs = self.schema.inputs.items()
        return {
            name: f.from_python(self.fields.blanked(row.get(name) for row in rows))
            for name, f in inputs
        }

    def clean(self, raw: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        inputs = self.schema.inputs
        given = {
            name: inputs[name].as_requested(raw[name], self.schema) for name in inputs.keys() & raw
        }
        return schemas.clean(inputs.values(), given)

    def from_dicts(self, rows: Sequence[Row]) -> Encoded:
        row_encoder = self.row_encoder()
        encoded = row_encoder and row_encoder.run(rows, {})
        return encoded or self.schema.encode(self.clean(self.raw_columns(rows)))

    def shared(self, context: Collection[str], elsewhere: Collection[str]) -> frozenset[str]:
        """The context's columns that can be encoded once for all candidates."""
        shared = (self.schema.inputs.keys() & context).difference(elsewhere)
        for names in self.schema.timelines:
            if not shared.issuperset(names):
                shared.difference_update(names)
        return frozenset(shared)

    def from_context(self, context: Row, rows: Sequence[Row]) -> Encoded:
        """A candidate's own value wins over the context's."""
        shared = self.shared(context, self.keys.check_rows(rows, context))
        if len(shared) == len(context.keys() & self.schema.inputs.keys()):
            row_encoder = self.row_encoder(shared)
            encoded = row_encoder and row_encoder.run(rows, context)
            if encoded:
                return encoded
        return self.from_dicts([{**context, **row} for row in rows])

    def from_columns(self, raw: Mapping[str, pa.Array], context: Row | None = None) -> Encoded:
        position = self.schema.position
        if position and position.name not in {*raw, *(context or ())}:
            raw = {**raw, position.name: pa.nulls(len(next(iter(raw.values()))))}
        if not context:
            return self.schema.encode(self.clean(raw))
        shared = self.shared(context, {*raw, *self._read_together})
        rows, raw = len(next(iter(raw.values()))), dict(raw)
        for name, feature in self.schema.inputs.items():
            if name not in raw and name not in shared:
                raw[name] = cells.repeated(feature.from_python([context.get(name)]), rows)
        encoded_context = self.from_dicts([{name: context[name] for name in shared}])
        return self.schema.encode(self.clean(raw), encoded_context)
