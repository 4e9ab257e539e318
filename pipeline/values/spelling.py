"""Python values of any type as text, with no digit lost."""

import datetime
import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline.errors import BadValue, quoted

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
"""The texts that count as a number."""


def spell_float(value: Any) -> str | None:
    if value != value:
        return None
    if abs(value) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
        return f"{value:.16e}"  # which `cells.ids` refuses, unless it is infinite
    return f"{int(value)}.0" if value == int(value) else str(value)


def spell(value: Any) -> str | None:
    """A Python value as text; raises ValueError if it has no such form."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return spell_float(value)
    if isinstance(value, bytes):
        return value.decode()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, int | np.integer | np.bool_ | decimal.Decimal):
        return str(value)
    if isinstance(value, np.datetime64):
        return spell(value.astype("datetime64[us]").item())
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise ValueError("is not a single value")


def spell_all(name: str, values: Sequence[Any]) -> pa.Array:
    spelled = []
    for row, value in enumerate(values):
        try:
            spelled.append(text.encode() if (text := spell(value)) else None)
        except (ValueError, TypeError) as error:
            reason = (
                "is not UTF-8 text" if isinstance(error, UnicodeError) else "cannot be used here"
            )
            raise BadValue(name, [row], [f"{quoted(value)} {reason}"]) from None
    return pa.array(spelled, pa.large_string())
