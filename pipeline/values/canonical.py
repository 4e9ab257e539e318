"""The canonical text of a Python value of any type, with no digit lost."""

import datetime
import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.runtime.errors import BadValue, quoted

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
"""The texts that count as a number."""
_MOST_DIGITS = 99
"""More than any decimal column holds. A larger exponent is not written out."""


def canonicalize_float(value: Any) -> str | None:
    if value != value:
        return None
    if abs(value) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
        return f"{value:.16e}"  # which `cells.ids` refuses, unless it is infinite
    return f"{int(value)}.0" if value == int(value) else str(value)


def canonicalize_decimal(value: decimal.Decimal) -> str | None:
    """With no exponent and no zeros after the last decimal place, so that 7.00 is the id 7."""
    if value.is_nan():
        return None
    if value.is_zero():
        return "0"
    if value.is_infinite():
        return canonicalize_float(float(value))
    if abs(value.adjusted()) > _MOST_DIGITS:
        return str(value)
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def canonicalize_decimals(values: pa.Array) -> pa.Array:
    """`canonicalize_decimal` for a column."""
    texts = values.cast(pa.string())
    # Arrow gives very small values an exponent, and zero too where the scale is large.
    unusual = pc.match_substring(texts, "E").fill_null(False)
    rewritten = [canonicalize_decimal(value) for value in values.filter(unusual).to_pylist()]
    if values.type.scale > 0:
        texts = pc.utf8_rtrim(pc.utf8_rtrim(texts, "0"), ".")
    return pc.replace_with_mask(texts, unusual, pa.array(rewritten, pa.string()))


def canonicalize(value: object) -> str | None:
    """A Python value as text; raises ValueError if it has no such form."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return canonicalize_float(value)
    if isinstance(value, bytes):
        return value.decode()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, int | np.integer | np.bool_):
        return str(value)
    if isinstance(value, decimal.Decimal):
        return canonicalize_decimal(value)
    if isinstance(value, np.datetime64):
        return canonicalize(value.astype("datetime64[us]").item())
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise ValueError("is not a single value")


def canonicalize_all(name: str, values: Sequence[object]) -> pa.Array:
    texts = []
    for row, value in enumerate(values):
        try:
            text = canonicalize(value)
            texts.append(text.encode() if text else None)
        except (ValueError, TypeError) as error:
            undecodable = isinstance(error, UnicodeError)
            reason = "is not UTF-8 text" if undecodable else "cannot be used here"
            raise BadValue(name, [row], [f"{quoted(value)} {reason}"]) from None
    return pa.array(texts, pa.large_string())
