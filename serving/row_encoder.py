"""Encodes dicts of raw values by packing them as MessagePack for the compiled row kernel."""

import operator
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from clickforest.pipeline.encoding import row_kernel
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features.base import Step
from clickforest.pipeline.values.canonical import canonicalize_decimal
from clickforest.runtime.jit import bound, frozen
from clickforest.serving.fields import Inputs, Row
from clickforest.serving.keys import Keys

ROW_BYTES = 1 << 16
UNPACKABLE = (TypeError, ValueError, OverflowError, RecursionError)
"""The Arrow route then scores the rows, or says what is wrong with them."""


def _from_numpy(value: object) -> object:
    """But no narrow float, whose text as an id would change, and no datetime."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.char in _EXACT:
        return value.tolist()
    raise TypeError


_EXACT = np.typecodes["AllInteger"] + "?dUO"
pack = msgspec.msgpack.Encoder(enc_hook=_from_numpy, decimal_format=canonicalize_decimal).encode


def _getter(names: Sequence[str]) -> Callable[[Row], Sequence[object]]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    return (lambda row: (row[names[0]],)) if names else (lambda row: ())


class CellReader:
    """Takes some cells from rows. If `thorough`, every one goes through its feature's `plain`.

    A row with every input has no misspelled one, so `keys` checks only the others.
    """

    def __init__(
        self, fields: Inputs, keys: Keys | None, names: Sequence[str], thorough: bool
    ) -> None:
        self._fields, self._keys, self._names = fields, keys, names
        features = enumerate(fields.inputs[name] for name in names)
        self._plains = [(i, f.plain) for i, f in features if thorough or f.converts]
        self._get = _getter(names)
        self._as_given = not (self._plains or fields.missing)

    def one(self, row: Row) -> Sequence[object]:
        try:
            cells = self._get(row)
        except (KeyError, TypeError, IndexError):
            if self._keys:
                self._keys.check_row(row)
            cells = list(map(row.get, self._names))
        return cells if self._as_given else self._converted(cells)

    def sparse(self, row: Row) -> Sequence[object]:
        """`one`, for a row that is expected to lack some cells."""
        cells = list(map(row.get, self._names))
        return cells if self._as_given else self._converted(cells)

    def of_columns(self, columns: Sequence[Sequence[object]]) -> list[Sequence[object]]:
        cells: list[Sequence[object]] = list(zip(*columns, strict=True))
        return cells if self._as_given else list(map(self._converted, cells))

    def many(self, rows: Sequence[Row]) -> list[Sequence[object]]:
        try:
            cells = list(map(self._get, rows))
        except (KeyError, TypeError, IndexError):
            if self._keys:
                self._keys.check_rows(rows)
            cells = [list(map(row.get, self._names)) for row in rows]
        return cells if self._as_given else list(map(self._converted, cells))

    def _converted(self, given: Iterable[object]) -> list[object]:
        cells = self._fields.blanked(given)
        for i, plain in self._plains:
            cells[i] = plain(cells[i])
        return cells


class RowEncoder:
    """The steps that read only columns of `context` come first, and run once for all rows.

    With a context, the caller has checked the rows' keys.
    """

    def __init__(
        self,
        schema: Schema,
        fields: Inputs,
        keys: Keys,
        steps: Sequence[Step],
        context: frozenset[str],
    ) -> None:
        shared = [step for step in steps if step.columns and context.issuperset(step.columns)]
        own = [step for step in steps if step not in shared]
        values, table = {name: i for i, name in enumerate(schema.values)}, []
        constants: list[float] = []
        for step in shared + own:
            slot = schema.fields[step.field].slot if step.field else 0
            block = schema.block(step.field) if step.field else (0, 0, False)
            span = len(constants), len(constants) + len(step.constants)
            table.append((step.op, slot, values.get(step.value, 0), *block, *span))
            constants += step.constants
        self._schema = schema
        self._arguments = (
            frozen(np.array(table, row_kernel.STEP)),
            frozen(np.array(constants, np.float64)),
            schema.vocabulary_table,
            schema.folding,
            len(shared),
            len(schema.singles),
        )
        first, rest = ([name for step in half for name in step.columns] for half in (shared, own))
        self.columns = first, rest
        """Of the cells that only the first packed row has, and of those that every one has."""
        self._both = context.intersection(rest)  # an overlap reads both sides
        row_keys = None if context else keys
        self._readers = [
            (
                CellReader(fields, None, first, thorough),
                CellReader(fields, row_keys, rest, thorough),
            )
            for thorough in (False, True)
        ]
        self._read_one = self._readers[0][1].one

    def run(self, rows: Sequence[Row], context: Row) -> Encoded | None:
        if self._both:
            both = {name: context[name] for name in self._both}
            rows = [{**both, **row} for row in rows]
        for first, rest in self._readers:
            try:
                cells = rest.many(rows)
                cells[0] = [*first.one(context), *cells[0]]
                data = pack(cells)
            except UNPACKABLE:
                continue
            if encoded := self.run_packed(data, len(rows)):
                return encoded
        return None

    def run_packed(self, data: bytes, rows: int) -> Encoded | None:
        buffers = row_kernel.Buffers.of(self._schema, rows, len(data))
        items = row_kernel.encode_rows(*self._arguments, buffers, data)
        return buffers.encoded(len(self._schema.singles), items) if items >= 0 else None

    def pack_one(self, row: Row) -> bytes | None:
        try:
            return pack((self._read_one(row),))
        except UNPACKABLE:
            return None

    def for_one_row(self) -> tuple[Callable[[bytes], float], Encoded]:
        """For one thread: a quick encoder of up to ROW_BYTES, and the arrays that it has filled
        unless it returns a negative number."""
        buffers = row_kernel.Buffers.of(self._schema, 1, ROW_BYTES)
        encode = bound(row_kernel.encode_rows, *self._arguments, buffers, then=(b"",))
        return encode, buffers.encoded(len(self._schema.singles))
