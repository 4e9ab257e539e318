"""Raw rows into `Encoded`, by the compiled route where it can go and by Arrow where not."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from clickforest.pipeline import packed
from clickforest.pipeline import schema as schemas
from clickforest.pipeline.cells import numbers_among
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.errors import UserError, nearest, quoted
from clickforest.pipeline.features.base import Step
from clickforest.pipeline.native import frozen

Row = Mapping[str, Any]
_pack = msgspec.msgpack.Encoder().encode
_SCALARS = (str, int, float, np.number)
UNPACKABLE = (TypeError, ValueError, OverflowError, RecursionError)


def packed_bytes(cells: Any) -> np.ndarray:
    return np.frombuffer(_pack(cells), np.uint8)


def _getter(names: Sequence[str]) -> Callable[[Row], tuple[Any, ...]]:
    return (
        operator.itemgetter(*names) if len(names) > 1 else lambda row: tuple(row[n] for n in names)
    )


class Program(NamedTuple):
    """The steps for `packed.encode_rows`, with those that only read a shared context first."""

    steps: np.ndarray
    constants: np.ndarray
    shared: int
    shared_cells: list[str]
    cells: list[str]
    get: Callable[[Row], Sequence[Any]]


class Encoder:
    def __init__(self, schema: schemas.Schema) -> None:
        self.schema = schema
        self.shape = (len(schema.singles), len(schema.values), len(schema.lists))
        each = [feature.steps(schema) for feature in schema.features.values()]
        self._steps = [step for steps in each for step in steps or ()] if all(each) else None
        self._folded = {name.casefold(): name for name in schema.inputs}
        words = [word for feature in schema.inputs.values() for word in feature.missing]
        self._missing = {*words, *numbers_among(words)}
        self._programs: dict[frozenset[str], Program | None] = {}
        self.program = self._program(frozenset())

    def _program(self, context: frozenset[str]) -> Program | None:
        if self._steps is None or context in self._programs:
            return self._programs.get(context)
        schema, values = self.schema, {name: i for i, name in enumerate(self.schema.values)}

        def is_shared(step: Step) -> bool:
            return bool(step.columns) and context.issuperset(step.columns)

        ordered, table = sorted(self._steps, key=lambda s: not is_shared(s)), []
        constants: list[float] = []
        for step in ordered:
            slot = schema.fields[step.field].slot if step.field else 0
            block = schema.block(step.field) if step.field else (0, 0, False)
            span = len(constants), len(constants) + len(step.constants)
            table.append((step.op, slot, values.get(step.value, 0), *block, *span))
            constants += list(step.constants)
        shared = sum(map(is_shared, ordered))
        common, own = (
            [c for s in part for c in s.columns] for part in (ordered[:shared], ordered[shared:])
        )
        arrays = frozen(np.array(table, np.int64)), frozen(np.array(constants, np.float64))
        if len(self._programs) > 256:
            self._programs.clear()
        get = _getter(own)
        blanking = (lambda row: self.blanked(get(row))) if self._missing else get
        program = self._programs[context] = Program(*arrays, shared, common, own, blanking)
        return program

    def blanked(self, cells: Iterable[Any]) -> list[Any]:
        if not (missing := self._missing):
            return list(cells)
        return [None if isinstance(cell, _SCALARS) and cell in missing else cell for cell in cells]

    def cells(self, row: Row, program: Program) -> Sequence[Any]:
        try:
            return program.get(row)
        except (KeyError, TypeError, IndexError):
            self.check_keys(row)
            return self.blanked(map(row.get, program.cells))

    def check_keys(self, row: Row) -> None:
        """An absent key is a missing value, unless it is there in another letter case."""
        if type(row) is not dict and not isinstance(row, Mapping):
            raise UserError(f"a row is a dict of fields, not a {type(row).__name__}")
        for key in row.keys() - self.schema.inputs.keys():
            name = self._folded.get(str(key).strip().casefold())
            if name is not None and name not in row:
                raise UserError(f"the field {quoted(key)} must be spelled {quoted(name)}")

    def check_fields(self, keys: Row, what: str) -> None:
        """Many rows that share no field with the model would all get one score."""
        self.check_keys(keys)
        if keys and self.schema.inputs.keys().isdisjoint(keys):
            key = str(min(keys, key=str))
            hint = nearest(key, self.schema.inputs)
            raise UserError(f"the {what} have no field of the model, only {quoted(key)}; {hint}")

    def _run(self, program: Program, cells: list[Any]) -> Encoded | None:
        try:
            data = packed_bytes(cells)
        except UNPACKABLE:
            return None
        done, *arrays = packed.encode_rows(
            data, program.steps, program.constants, self.schema.lexicon, self.schema.folding,
            self.shape, program.shared,
        )  # fmt: skip
        return Encoded(*arrays) if done else None

    def _compiled(
        self, rows: Sequence[Row], context: Row, shared: frozenset[str]
    ) -> Encoded | None:
        if (program := self._program(shared)) is None:
            return None
        if context and not shared.isdisjoint(program.cells):  # an overlap reads both sides
            both = {name: context[name] for name in shared.intersection(program.cells)}
            rows = [{**both, **row} for row in rows]
        try:
            cells: list[Any] = list(map(program.get, rows))
        except (KeyError, TypeError, IndexError):
            cells = [self.cells(row, program) for row in rows]
        if shared:
            cells[0] = [*self.blanked(map(context.get, program.shared_cells)), *cells[0]]
        if (encoded := self._run(program, cells)) is not None:
            return encoded
        plain = [self.schema.inputs[name].plain for name in program.shared_cells + program.cells]
        try:
            cells = [
                [f(cell) for f, cell in zip(plain[len(plain) - len(row) :], row, strict=True)]
                for row in cells
            ]
        except UNPACKABLE:
            return None
        return self._run(program, cells)

    def raw_columns(self, rows: Sequence[Row]) -> dict[str, pa.Array]:
        for row in rows:
            self.check_keys(row)
        inputs = self.schema.inputs.items()
        return {
            name: f.from_python(self.blanked(row.get(name) for row in rows)) for name, f in inputs
        }

    def clean(self, raw: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        return schemas.clean(self.schema.inputs.values(), raw)

    def from_dicts(self, rows: Sequence[Row]) -> Encoded:
        encoded = self._compiled(rows, {}, frozenset())
        return encoded or self.schema.encode(self.clean(self.raw_columns(rows)))

    def _shared(self, context: Row, elsewhere: Collection[str]) -> frozenset[str]:
        """The context's columns that can be encoded once for all candidates."""
        shared = (context.keys() & self.schema.inputs.keys()).difference(elsewhere)
        for names in self.schema.timelines:
            if not shared.issuperset(names):
                shared.difference_update(names)
        return frozenset(shared)

    def from_context(self, context: Row, rows: Sequence[Row]) -> Encoded:
        """A candidate's own value wins over the context's."""
        if set(map(type, rows)) != {dict}:
            for row in rows:
                self.check_keys(row)
        keys = dict.fromkeys(set().union(*rows))
        self.check_fields(keys, "candidates")
        shared = self._shared(context, keys)
        if len(shared) == len(context.keys() & self.schema.inputs.keys()):
            encoded = self._compiled(rows, context, shared)
            if encoded:
                return encoded
        return self.from_dicts([{**context, **row} for row in rows])

    def from_columns(self, raw: Mapping[str, pa.Array], context: Row | None = None) -> Encoded:
        if not context:
            return self.schema.encode(self.clean(raw))
        # Features made from others need whole columns of them.
        parts = {c for step in self._steps or () if len(step.columns) > 1 for c in step.columns}
        shared = self._shared(context, {*raw, *parts})
        rows, raw = len(next(iter(raw.values()))), dict(raw)
        for name, feature in self.schema.inputs.items():
            if name not in raw and name not in shared:
                raw[name] = feature.from_python([context.get(name)]).take(np.zeros(rows, int))
        return self.schema.encode(
            self.clean(raw), self.from_dicts([{n: context[n] for n in shared}])
        )
