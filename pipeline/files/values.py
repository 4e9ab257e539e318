"""The options that change a cell's value: `missing` and `decimal`."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.files.rows import ParsedRows
from clickforest.runtime.errors import UserError, quoted

_SPACE = "[ \u00a0\u202f]"
_COMMA_DECIMAL = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?$"
_POINT_DECIMAL = r"^[-+]?((0?|\d{4,})\.\d+|\d+\.(\d{1,2}|\d{4,}))$"
"""Only those whose point cannot be grouping thousands."""
_THOUSANDS = {".": r"^[-+]?[1-9]\d{0,2}(,\d{3})+", ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+"}
"""By decimal mark, the start of a number whose thousands are grouped by the other mark."""


def without_missing(table: pa.Table, missing: Sequence[str]) -> pa.Table:
    """Turns the texts that mean a missing value into nulls."""
    for at, column in enumerate(table.columns if missing else ()):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            text = column.cast(pa.string())
            absent = pc.is_in(text, pa.array(missing, pa.string()))
            table = table.set_column(at, table.column_names[at], pc.if_else(absent, None, text))
    return table


def as_numbers(
    rows: ParsedRows, names: Sequence[str], decimal: str | None, separator: str
) -> ParsedRows:
    """Makes numbers of the named text columns. One with a bad cell stays text, with dots."""
    texts = {
        name: _bare(rows.table[name]) for name in names if rows.table[name].type != pa.float64()
    }
    mark = decimal or _decimal_mark(rows, texts, separator)
    for name, text in texts.items():
        if mark == ",":
            if _has(text, _POINT_DECIMAL):
                _refuse_if_any(
                    rows, name, text, _THOUSANDS[","] + "$", "the column also has decimal points"
                )
            text = _replaced(
                _replaced(text, _THOUSANDS[","] + r"(,\d+)?$", ".", ""), _COMMA_DECIMAL, ",", "."
            )
        elif mark == ".":
            text = _replaced(text, _THOUSANDS["."] + r"(\.\d*)?$", ",", "")
        try:
            column = text.cast(pa.float64())
        except pa.ArrowInvalid:
            column = text.dictionary_encode()
        rows.table = rows.table.set_column(rows.table.column_names.index(name), name, column)
    return rows


def _bare(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the typesetter's minus sign, and without spaces around or between thousands."""
    text = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), "\u2212", "-")
    spaced = _like(text, rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d+)?$")
    if not pc.any(spaced).as_py():
        return text
    return pc.if_else(spaced, pc.replace_substring_regex(text, _SPACE, ""), text)


def _decimal_mark(
    rows: ParsedRows, texts: dict[str, pa.ChunkedArray], separator: str
) -> str | None:
    """A comma, if the cells leave no doubt that it is one."""
    with_commas = {
        name: text
        for name, text in texts.items()
        if _has(text, _COMMA_DECIMAL) and not _has(text, _POINT_DECIMAL)
    }
    for text in with_commas.values() if separator != "," else ():
        if _has(text.filter(pc.invert(_like(text, _THOUSANDS["."] + "$"))), _COMMA_DECIMAL):
            return ","
    advice = (
        'set `data.decimal` to "," if that is the decimal mark, or to "." if it groups thousands'
    )
    for name, text in with_commas.items():
        _refuse_if_any(rows, name, text, _COMMA_DECIMAL, advice)
    return None


def _refuse_if_any(
    rows: ParsedRows, name: str, text: pa.ChunkedArray, pattern: str, why: str
) -> None:
    if (row := pc.index(_like(text, pattern), True).as_py()) >= 0:
        cell = quoted(text[row].as_py())
        raise UserError(
            f"{rows.place(row)}, field {quoted(name)}: {cell} can be read in two ways; {why}"
        )


def _like(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def _has(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_like(text, pattern)).as_py())


def _replaced(text: pa.ChunkedArray, pattern: str, old: str, new: str) -> pa.ChunkedArray:
    return pc.if_else(_like(text, pattern), pc.replace_substring(text, old, new), text)
