"""JSON Lines: through Arrow while each key keeps one type, else line by line in Python."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from clickforest.pipeline.files.names import fold
from clickforest.pipeline.files.rows import ParsedRows, Reject, Request
from clickforest.pipeline.files.text import BLOCK_BYTES, TextFormat
from clickforest.pipeline.values.missing import table_with_nulls
from clickforest.runtime import limits
from clickforest.runtime.errors import UserError

_SAMPLE_BYTES = 1 << 16
_TYPES = {
    frozenset(): pa.string(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_WHOLE_ESCAPES = re.compile(rb"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..")


@dataclass(frozen=True)
class JsonLines(TextFormat):
    def with_keys(self, head: bytes, wanted: Sequence[str]) -> "JsonLines":
        """With the keys of the first lines as names, and any wanted key that comes only later."""
        records = [record for _, record in self._records(head, self.first_line, [])]
        if not records:
            raise UserError(f"{self.path} is not JSON Lines: it needs one whole object per line")
        names = dict.fromkeys(key for record in records for key in record)
        known = set(map(fold, names))
        late = {name for name in wanted if fold(name) not in known}
        for block, _ in self.blocks(limits.LINE_BYTES) if late else ():
            for name in sorted(late):
                literals = {json.dumps(name), json.dumps(name, ensure_ascii=False)}
                if any(re.search(re.escape(key.encode()) + rb"\s*:", block) for key in literals):
                    names[name] = None
                    late.remove(name)
            if not late:
                break
        return replace(self, names=tuple(names))

    def parse(self, data: bytes, first_line: int, request: Request) -> ParsedRows:
        keys = {name: self.names[at] for name, at in request.positions.items()}
        rejected: list[Reject] = []
        lines: Sequence[int]
        table = self._through_arrow(data, keys, request.numbers)
        if table is not None:
            lines = range(first_line, first_line + len(table))
        else:
            lines, cells = [], {name: list[object]() for name in keys}
            for line, record in self._records(data, first_line, rejected):
                lines.append(line)
                for name, key in keys.items():
                    cells[name].append(record.get(key))
            columns = [_column(values) for values in cells.values()] or [pa.nulls(len(lines))]
            table = pa.Table.from_arrays(columns, list(keys) or [""]).select(range(len(keys)))
        table = table_with_nulls(table, request.options.missing)
        return ParsedRows(self.path, table, rejected, partial(list, lines))

    def _through_arrow(
        self, data: bytes, keys: dict[str, str], numbers: Collection[str]
    ) -> pa.Table | None:
        """None unless every line is an object whose values Arrow can hold exactly."""
        tail = data[-_SAMPLE_BYTES:]  # stripping all of it would copy it
        codes = np.frombuffer(data, np.uint8, len(data) - len(tail) + len(tail.rstrip()))
        starts = np.append(0, _where(codes, self.newline[0]) + 1)
        stops = np.append(starts[1:], len(codes))
        if not keys or starts[-1] == len(codes) or (codes[starts] != ord("{")).any():
            return None
        if _has_lone_surrogate(data):
            return None
        openers = sum(np.searchsorted(_where(codes, byte), stops) for byte in b"{[")
        deep = np.flatnonzero(np.diff(openers, prepend=0) > limits.NESTING)
        if any(_too_deep(data[starts[at] : stops[at]]) for at in deep):
            return None
        head = data[: stops[min(int(np.searchsorted(stops, _SAMPLE_BYTES)), len(stops) - 1)]]
        sample = [record for _, record in self._records(head, 1, [])]
        # The types are always stated, since Arrow would turn text that looks like a date into one.
        types = {key: _type([record.get(key) for record in sample]) for key in keys.values()}
        if any(kind is None for kind in types.values()):
            return None
        for key in (keys[name] for name in keys if name in numbers):
            if types[key] == pa.int64() or all(record.get(key) is None for record in sample):
                types[key] = pa.float64()
        block = max(BLOCK_BYTES, int((stops - starts).max()) + 2)
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=block),
                pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(starts) or not all(map(_is_exact, table.columns)):
            return None
        return table.select(list(keys.values())).rename_columns(list(keys)).combine_chunks()

    def _records(
        self, data: bytes, first_line: int, rejected: list[Reject]
    ) -> Iterator[tuple[int, dict[str, object]]]:
        for line, text in enumerate(data.split(self.newline), first_line):
            if not text.strip():
                continue
            try:
                yield line, _record(text)
            except ValueError as error:
                row = text.decode(errors="replace").rstrip()
                rejected.append(self.reject(line, str(error), row))


def _where(codes: np.ndarray, byte: int) -> np.ndarray:
    starts = range(0, len(codes) + 1, BLOCK_BYTES)
    return np.concatenate([np.flatnonzero(codes[i : i + BLOCK_BYTES] == byte) + i for i in starts])


def _record(text: bytes) -> dict[str, object]:
    if _too_deep(text):
        raise ValueError(f"JSON nested more than {limits.NESTING} deep")
    try:
        record = json.loads(text.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"broken JSON at character {error.pos + 1}: {error.msg}") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    if _has_lone_surrogate(text):
        raise ValueError("half of a surrogate pair, which is not a character")
    return record


def _has_lone_surrogate(text: bytes) -> bool:
    return b"\\" in text and bool(_SURROGATE.search(_WHOLE_ESCAPES.sub(b"", text)))


def _too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= limits.NESTING:
        return False
    codes = np.frombuffer(_STRING.sub(b"", text), np.uint8) | 32
    steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > limits.NESTING)


def _type(values: list[Any]) -> pa.DataType | None:
    """The one Arrow type of the values, if they have one."""
    kinds = frozenset(map(type, values)) - {type(None)}
    if kinds != {list}:
        return _TYPES.get(kinds)
    items = frozenset(type(item) for value in values for item in value or ()) - {type(None)}
    return pa.list_(_TYPES[items]) if items in _TYPES else None


def _is_exact(column: pa.ChunkedArray | pa.Array) -> bool:
    """False if an integer may have been rounded on its way into a column of floats."""
    if pa.types.is_list(column.type):
        column = pc.list_flatten(column)
    return column.type != pa.float64() or not (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _column(values: list[object]) -> pa.Array:
    kind = _type(values)
    if kind is not None:
        with suppress(OverflowError, pa.ArrowInvalid):  # an integer that it cannot hold exactly
            return pa.array(values, kind)
    if not any(isinstance(value, list) for value in values):
        return pa.array(list(map(_as_text, values)), pa.string())
    lists = (value if isinstance(value, list | None) else [value] for value in values)
    return pa.array(
        [items and list(map(_as_text, items)) for items in lists], pa.list_(pa.string())
    )


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return None if value != value else repr(value)
    return json.dumps(value, ensure_ascii=False)
