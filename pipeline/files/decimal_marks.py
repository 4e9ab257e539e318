"""Reads numbers that have a decimal comma or grouped thousands: the job's `data.decimal`."""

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
WRITTEN_WITH = {
    ".": rf"({_THOUSANDS['.']}|^[-+]?\d{{1,3}})(\.\d+)?$",
    ",": rf"({_THOUSANDS[',']}|^[-+]?\d+)(,\d+)?$",
}
"""By decimal mark, what all cells of a column look like if `init` is to propose that mark."""


def with_decimal_point(text: pa.Array, mark: str | None) -> pa.Array:
    """Rewrites the numbers that have this decimal mark as Python writes them."""
    if mark == ",":
        text = _replaced(text, _THOUSANDS[","] + r"(,\d+)?$", ".", "")
        return _replaced(text, _COMMA_DECIMAL, ",", ".")
    return _replaced(text, _THOUSANDS["."] + r"(\.\d*)?$", ",", "") if mark else text


def as_numbers(
    rows: ParsedRows, names: Sequence[str], decimal: str | None, separator: str
) -> ParsedRows:
    """Makes numbers of the named text columns. One with a bad cell stays text, with dots."""
    unparsed = [name for name in names if rows.table[name].type != pa.float64()]
    texts = {name: _trimmed(rows.table[name]) for name in unparsed}
    mark = decimal or _decimal_mark(rows, texts, separator)
    for name, text in texts.items():
        if mark == "," and _has(text, _POINT_DECIMAL):
            why = "the column also has decimal points"
            _refuse_if_any(rows, name, text, _THOUSANDS[","] + "$", why)
        text = with_decimal_point(text, mark)
        try:
            column = text.cast(pa.float64())
        except pa.ArrowInvalid:
            column = text.dictionary_encode()
        rows.table = rows.table.set_column(rows.table.column_names.index(name), name, column)
    return rows


def _trimmed(column: pa.Array) -> pa.Array:
    """Without the typesetter's minus sign, and without spaces around or between thousands."""
    text = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), "\u2212", "-")
    spaced = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d+)?$")
    if not pc.any(spaced).as_py():
        return text
    return pc.if_else(spaced, pc.replace_substring_regex(text, _SPACE, ""), text)


def _decimal_mark(rows: ParsedRows, texts: dict[str, pa.Array], separator: str) -> str | None:
    """A comma, if the cells leave no doubt that it is one."""
    with_commas = {
        name: text
        for name, text in texts.items()
        if _has(text, _COMMA_DECIMAL) and not _has(text, _POINT_DECIMAL)
    }
    for text in with_commas.values() if separator != "," else ():
        may_be_grouped = pc.match_substring_regex(text, _THOUSANDS["."] + "$")
        if _has(text.filter(pc.invert(may_be_grouped)), _COMMA_DECIMAL):
            return ","
    why = 'set `data.decimal` to "," if that is the decimal mark, or to "." if it groups thousands'
    for name, text in with_commas.items():
        _refuse_if_any(rows, name, text, _COMMA_DECIMAL, why)
    return None


def _refuse_if_any(rows: ParsedRows, name: str, text: pa.Array, pattern: str, why: str) -> None:
    row = pc.index(pc.match_substring_regex(text, pattern), True).as_py()
    if row >= 0:
        cell = quoted(text[row].as_py())
        raise UserError(
            f"{rows.place(row)}, field {quoted(name)}: {cell} can be read in two ways; {why}"
        )


def _has(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _replaced(text: pa.Array, pattern: str, old: str, new: str) -> pa.Array:
    return pc.if_else(
        pc.match_substring_regex(text, pattern), pc.replace_substring(text, old, new), text
    )
