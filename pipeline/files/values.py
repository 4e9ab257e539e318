"""The options that change a cell's value: `missing` and `decimal`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.files.rows import Rows

_COMMA_DECIMAL = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?$"


def kept(column: pa.ChunkedArray) -> np.ndarray:
    """Which cells are not null."""
    return np.from_dlpack(pc.is_valid(column).cast(pa.uint8()).combine_chunks()).view(bool)


def without_missing(table: pa.Table, missing: Sequence[str]) -> pa.Table:
    """Turns the texts that mean a missing value into nulls."""
    for at, column in enumerate(table.columns if missing else ()):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            text = column.cast(pa.string())
            absent = pc.is_in(text, pa.array(missing, pa.string()))
            table = table.set_column(at, table.column_names[at], pc.if_else(absent, None, text))
    return table


def as_numbers(rows: Rows, names: Sequence[str], decimal: str | None, separator: str) -> Rows:
    """Makes numbers of the named text columns. One with a bad cell stays text, with dots."""
    for name in names:
        if rows.table[name].type == pa.float64():
            continue
        text = pc.utf8_trim_whitespace(rows.table[name].cast(pa.string()))
        mark = decimal or _decimal_mark(rows, name, text, separator)
        if mark:
            text = _with_decimal_point(text, mark)
        try:
            column = text.cast(pa.float64())
        except pa.ArrowInvalid:
            column = text.dictionary_encode()
        rows.table = rows.table.set_column(rows.table.column_names.index(name), name, column)
    return rows


def _grouped(mark: str) -> str:
    """The pattern of a number whose thousands are grouped by the other mark."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{',' if mark == '.' else '.'}]\d{{3}})+([{mark}]\d*)?$"


def _decimal_mark(rows: Rows, name: str, text: pa.ChunkedArray, separator: str) -> str | None:
    """A comma, if the column's cells leave no doubt that it is one."""
    commas = pc.match_substring_regex(text, _COMMA_DECIMAL)
    if not pc.any(commas).as_py():
        return None
    if pc.any(pc.and_not(pc.match_substring(text, "."), commas)).as_py():
        return None
    certain = pc.and_not(commas, pc.match_substring_regex(text, _grouped(".")))
    if separator != "," and pc.any(certain).as_py():
        return ","
    row = pc.index(commas, True).as_py()
    raise UserError(
        f"{rows.place(row)}, field {quoted(name)}: {quoted(text[row].as_py())} has a comma; "
        'set `data.decimal` to "," if it is the decimal mark, or to "." if it groups thousands'
    )


def _with_decimal_point(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    grouped = pc.match_substring_regex(text, _grouped(mark))
    text = pc.if_else(grouped, pc.replace_substring(text, "," if mark == "." else ".", ""), text)
    if mark == ".":
        return text
    commas = pc.match_substring_regex(text, _COMMA_DECIMAL)
    return pc.if_else(commas, pc.replace_substring(text, ",", "."), text)
