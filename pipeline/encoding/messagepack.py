"""Compiled readers for single MessagePack values.

msgspec packs Python values in a fraction of a microsecond, which is the cheapest way to hand mixed
types to compiled code. The bytes always come from msgspec in this process, never from a user.
"""

import numpy as np

from clickforest.pipeline.values.tokens import EXACT, canonicalize_id, copy
from clickforest.runtime.jit import as_int, inlined

BLANK, TEXT, LIST, NUMBER, BOOLEAN, OTHER = range(6)
_TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"true", b"false"))
_POWERS = 10.0 ** np.arange(23)  # all exact


@inlined
def _unsigned(data: np.ndarray, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | data[np.uint64(at + i)]
    return value


@inlined
def header(data: np.ndarray, at: int) -> tuple[int, int, int]:
    """A value's kind, where its content starts, and its length in bytes or in items."""
    tag = as_int(data[np.uint64(at)])
    if 0xA0 < tag <= 0xBF:
        return TEXT, at + 1, tag - 0xA0
    if tag < 0x80 or tag >= 0xE0:
        return NUMBER, at + 1, 0
    if tag in (0xC0, 0xA0):
        return BLANK, at + 1, 0
    if 0xCB <= tag <= 0xD3:
        return NUMBER, at + 1, 8 if tag == 0xCB else 1 << (tag & 3)
    if 0x90 <= tag <= 0x9F:
        return LIST, at + 1, tag - 0x90
    if 0xD9 <= tag <= 0xDD:
        size = 1 << (tag - 0xD9 if tag <= 0xDB else tag - 0xDB)
        return TEXT if tag <= 0xDB else LIST, at + 1 + size, _unsigned(data, at + 1, size)
    return BOOLEAN if tag in (0xC2, 0xC3) else OTHER, at + 1, 0


@inlined
def _integer(data: np.ndarray, at: int, length: int) -> int:
    """For a uint64 past the range of int64, and for a float, the bits."""
    tag = as_int(data[at])
    if length == 0:
        return tag if tag < 0x80 else tag - 256
    spare = 64 - 8 * length if tag >= 0xD0 else 0
    return _unsigned(data, at + 1, length) << spare >> spare


@inlined
def _decimal(data: np.ndarray, start: int, end: int) -> float:
    """Up to 15 digits and a point, which one division rounds correctly; else infinity."""
    negative = data[start] == ord("-")
    value, digits, point = 0, 0, -1
    for at in range(start + negative, end):
        if ord("0") <= data[at] <= ord("9") and digits < 15:
            value, digits = value * 10 + data[at] - ord("0"), digits + 1
        elif data[at] == ord(".") and point < 0:
            point = digits
        else:
            return np.inf
    number = value / _POWERS[digits - point if point >= 0 else 0]
    return np.inf if digits == 0 else -number if negative else number


@inlined
def as_number(data: np.ndarray, at: int) -> tuple[int, float]:
    """The next value's position, or -1 to give up, and this one as a number."""
    kind, start, length = header(data, at)
    if kind == NUMBER:
        bits = _integer(data, at, length)
        if data[at] == 0xCB:
            return start + length, np.int64(bits).view(np.float64)
        return start + length, float(np.uint64(bits)) if data[at] == 0xCF else float(bits)
    if kind == TEXT:
        number = _decimal(data, start, start + length)
        return -1 if np.isinf(number) else start + length, number
    if kind == BOOLEAN:
        return start, float(data[at] & 1)
    return start if kind == BLANK else -1, np.nan


@inlined
def as_id(data: np.ndarray, at: int, out: np.ndarray, to: int) -> tuple[int, int]:
    """Writes a token to out[to:]. The next value's position, or -1 to give up, and its end."""
    kind, start, length = header(data, at)
    if kind == TEXT:
        end = canonicalize_id(out, to, copy(data, start, start + length, out, to))
        return (start + length, end) if end >= 0 else (-1, to)
    if kind == BOOLEAN:
        word = _TRUE if data[at] & 1 else _FALSE
        return start, copy(word, as_int(0), len(word), out, to)
    if kind != NUMBER:
        return start if kind == BLANK else -1, to
    whole = _integer(data, at, length)
    if data[at] == 0xCB:
        number = np.int64(whole).view(np.float64)
        if np.isnan(number):
            return start + length, to
        if abs(number) >= EXACT or number != np.floor(number):
            return -1, to
        whole = int(number)
    negative = whole < 0 and data[at] != 0xCF
    rest = np.uint64(-whole if negative else whole)
    size, probe = 1 + negative, rest
    while probe >= np.uint64(10):
        size, probe = size + 1, probe // np.uint64(10)
    out[to] = ord("-")
    for i in range(size - 1, negative - 1, -1):
        out[to + i], rest = np.uint64(48) + rest % np.uint64(10), rest // np.uint64(10)
    return start + length, to + size
