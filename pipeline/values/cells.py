"""Converts raw columns of any type to ids, numbers, texts and lists, or raises `BadValue`."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.values import missing, printed
from clickforest.pipeline.values.arrays import (
    as_type,
    buffers,
    distinct,
    from_buffers,
    gather_spans,
    is_list,
)
from clickforest.pipeline.values.canonical import (
    NUMBER,
    canonicalize,
    canonicalize_all,
    canonicalize_decimals,
    canonicalize_float,
)
from clickforest.pipeline.values.tokens import canonicalize_ids
from clickforest.runtime import limits
from clickforest.runtime.errors import BadValue, quoted

_INEXACT = "is a float too large to be an exact id; write ids as integers or text"
_LISTS = (list, tuple, np.ndarray)
_NUMERIC_ARRAYS = {(char, 1) for char in np.typecodes["AllInteger"] + "fd"}


def refuse(name: str, raw: pa.Array, bad: np.ndarray | pa.Array, reason: str) -> None:
    """Raises for the rows of `raw` that the mask `bad` marks, if any."""
    rows = np.flatnonzero(bad)
    if len(rows):
        values = raw.take(rows).to_pylist()
        raise BadValue(name, rows.tolist(), [f"{quoted(value)} {reason}" for value in values])


def _by_row(values: pa.Array, index: np.ndarray | slice) -> pa.Array:
    """The inverse of `distinct`."""
    if isinstance(index, slice):
        return values
    return pa.DictionaryArray.from_arrays(index.astype(np.int32, copy=False), values, safe=False)


def repeated(one: pa.Array, rows: int) -> pa.Array:
    """A column of one value, which is worked on once unless it is a list."""
    return spread_rows(one, np.zeros(rows, np.int32))


def spread_rows(values: pa.Array, index: np.ndarray) -> pa.Array:
    """`values.take(index)`, in a form in which each text is worked on once."""
    is_text = values.type in (pa.string(), pa.large_string())
    return _by_row(values, index) if is_text else values.take(index)


def texts(name: str, raw: pa.Array) -> pa.Array:
    """Strings, dictionary-encoded if `raw` is. A float is written as Python does, NaN as null."""
    values, index = distinct(raw)
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
        refuse(name, raw, raw.is_valid(), "is not a single value")
        return pa.nulls(len(raw), pa.large_string())
    if pa.types.is_floating(values.type):
        floats, where = np.unique(values.to_numpy(zero_copy_only=False), return_inverse=True)
        values = pa.array(map(canonicalize_float, floats), pa.large_string()).take(where)
    elif pa.types.is_decimal(values.type):
        values = canonicalize_decimals(values)
    elif pa.types.is_timestamp(values.type):  # as MessagePack's encoder writes a datetime
        moments = values.dictionary_encode()
        canonical = pa.array(map(canonicalize, moments.dictionary.to_pylist()), pa.large_string())
        values = canonical.take(moments.indices)
    try:
        return _by_row(as_type(values, pa.large_string()), index)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return canonicalize_all(name, raw.to_pylist())


def ids(name: str, raw: pa.Array) -> pa.Array:
    """Canonical ids, with the empty string for a missing one."""
    canonical = texts(name, raw)
    values, index = distinct(canonical)
    data, offsets, refused = canonicalize_ids(*buffers(values))
    if refused.any():
        refuse(name, raw, refused[index], _INEXACT)
    return _by_row(from_buffers(data, offsets), index)


def numbers(name: str, raw: pa.Array) -> np.ndarray:
    """float64, with NaN for a missing value."""
    values, index = distinct(raw)
    kind = values.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        values, index = distinct(texts(name, raw))
        values = pc.utf8_lower(pc.utf8_trim_whitespace(values))
        values = missing.with_nulls(values, missing.AMONG_NUMBERS)
        for word, digit in (("true", "1"), ("false", "0")):
            values = pc.if_else(pc.equal(values, word), digit, values)
        valid = pc.match_substring_regex(values, NUMBER).fill_null(True)
        refuse(name, raw, ~valid.to_numpy(zero_copy_only=False)[index], "is not a number")
        values = pc.if_else(valid, values, None)
    return as_type(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)[index]


def items(name: str, raw: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Each row's length and all the items, from a list column or from delimited text."""
    lists, index = (raw, slice(None)) if is_list(raw.type) else _split(name, raw, separator)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    long = np.flatnonzero(lengths[index] > limits.LIST_ITEMS)
    if len(long):
        reason = f"a list is over the limit of {limits.LIST_ITEMS:,} items"
        raise BadValue(name, long.tolist(), [reason] * len(long))
    if isinstance(index, slice):
        return lengths, lists.flatten()
    return spread(lengths, lists.flatten().dictionary_encode(), index)


def spread(lengths: np.ndarray, items: pa.Array, index: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """From the lists of a column's distinct values to those of its rows."""
    places = gather_spans((lengths.cumsum() - lengths)[index], lengths[index])
    if pa.types.is_dictionary(items.type):
        return lengths[index], items.take(places)
    return lengths[index], pa.DictionaryArray.from_arrays(places, items, safe=False)


def _split(name: str, raw: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray | slice]:
    """The lists of the distinct texts, and each row's place among them."""
    text, index = distinct(texts(name, raw))
    text = pc.if_else(pc.equal(text, ""), None, text)
    lists = pc.split_pattern(text, separator, max_splits=limits.LIST_ITEMS)
    if pc.any(pc.match_substring_regex(text, f"^[{re.escape(printed.OPENERS)}]")).as_py():
        cells = text.to_pylist()
        marks = np.array([bool(cell) and printed.looks_printed(cell, separator) for cell in cells])
        parsed = [printed.parse(c) if mark else [] for c, mark in zip(cells, marks, strict=True)]
        broken = np.array([found is None for found in parsed])[index]
        refuse(name, raw, broken, "looks like a printed list, but is not a whole, flat one")
        lists = pc.if_else(marks, pa.array(parsed, lists.type), lists)
    return lists, index


def blanked(raw: pa.Array, markers: Sequence[str]) -> pa.Array:
    """With nulls for the markers of a missing value, and for the numbers among them."""
    if not markers:
        return raw
    values, index = distinct(raw)
    if values.type in (pa.string(), pa.large_string()):
        return _by_row(missing.with_nulls(values, markers), index)
    if pa.types.is_decimal(values.type):
        values = canonicalize_decimals(values)
    elif not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return raw
    is_marker = np.isin(numbers("", values), missing.numbers_among(markers))
    return _by_row(pc.if_else(is_marker, None, values), index)


def is_blank(raw: pa.Array) -> np.ndarray:
    values, index = distinct(raw)
    blank = values.is_null(nan_is_null=True)
    if values.type in (pa.string(), pa.large_string()):
        blank = pc.equal(values, "").fill_null(True)
    return blank.to_numpy(zero_copy_only=False)[index]


def weights(name: str, raw: pa.Array) -> np.ndarray:
    found = numbers(name, raw)
    refuse(name, raw, ~((found >= 0) & (found < 1e30)), "is not a weight of zero or more")
    return found


def in_rows(error: BadValue, lengths: np.ndarray) -> BadValue:
    """An error about items, restated about the rows that hold them."""
    rows, first = np.unique(np.searchsorted(lengths.cumsum(), error.rows, "right"), True)
    return BadValue(error.column, rows.tolist(), [error.reasons[i] for i in first])


def as_float(value: object) -> object:
    """What `numbers` would make of a value, or the value itself where that takes `numbers`."""
    text = canonicalize(value) or ""
    if text.lower() in missing.AMONG_NUMBERS:
        return None
    try:
        return float(text) if is_plain(text) else value
    except ValueError:
        return value


def is_plain(text: str) -> bool:
    """Free of what `float` reads and `numbers` refuses."""
    return text.isascii() and "_" not in text


def from_python(name: str, values: Sequence[object], separator: str | None = None) -> pa.Array:
    """Python values as one column. Mixed types become text, so that no digit is lost.

    With a `separator`, lists are allowed, and text among them is split.
    """
    kinds = set(map(type, values)) - {type(None)}
    if separator is not None and any(issubclass(kind, _LISTS) for kind in kinds):
        return _from_lists(name, values, separator)
    if len(kinds) == 1 and kinds <= {str, int, float}:
        with contextlib.suppress(OverflowError, ValueError):
            return pa.array(values)
    return canonicalize_all(name, values)


def is_listed(value: object) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _from_lists(name: str, values: Sequence[Any], separator: str) -> pa.Array:
    lists = values
    if not all(map(is_listed, values)):
        others = [None if is_listed(value) else value for value in values]
        split = _split(name, canonicalize_all(name, others), separator)[0].to_pylist()
        pairs = zip(values, split, strict=True)
        lists = [value if is_listed(value) else pieces or () for value, pieces in pairs]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    forms = {(v.dtype.char, v.ndim) if type(v) is np.ndarray else None for v in lists if len(v)}
    try:
        if len(forms) == 1 and forms <= _NUMERIC_ARRAYS:
            flat = pa.array(np.concatenate([value for value in lists if len(value)]))
        else:
            flat = from_python(name, list(itertools.chain.from_iterable(lists)))
    except BadValue as error:
        raise in_rows(error, lengths) from None
    return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), flat)
