"""Compiled code for the canonical form of an id, and for its hash.

`123`, `"123"` and `123.0` are one id, and so are `True`, `TRUE` and `true`. Any other text
stays as it is. The empty string is a missing value.
"""

import numpy as np

from clickforest.runtime.jit import compiled, inlined, routine

EXACT = 2**53
HASH_FACTOR = 0x9E3779B97F4A7C15
# What `canonicalize_id` does, for a TensorFlow graph: ".0" may follow a whole number.
WHOLE_NUMBER = "-?[0-9]+"
BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in BOOLEANS)
_MINUS, _PLUS, _DOT, _ZERO = b"-+.0"


@inlined
def _skip_digits(data: np.ndarray, at: int, end: int) -> int:
    while at < end and _ZERO <= data[at] <= _ZERO + 9:
        at += 1
    return at


@routine
def _is_rounded(data: np.ndarray, start: int, end: int) -> bool:
    """Whether a token reads like 1.00001E+18: an id that a float has already cut short."""
    at = start + 1 if data[start] == _MINUS else start
    if _skip_digits(data, at, end) != at + 1:
        return False
    at = _skip_digits(data, at + 2, end) if data[at + 1] == _DOT else at + 1
    exponent = at < end - 3 and data[at] | 32 == ord("e") and data[at + 1] == _PLUS
    return exponent and _skip_digits(data, at + 2, end) == end


@inlined
def canonicalize_id(data: np.ndarray, start: int, end: int) -> int:
    """Rewrites data[start:end] in place. Gives its new end, or -1 for a float that is not exact."""
    size = end - start
    if size >= 3 and data[end - 2] == _DOT and data[end - 1] == _ZERO:
        first = start + 1 if data[start] == _MINUS else start
        if first < end - 2 and _skip_digits(data, first, end) == end - 2:
            value = 0
            for at in range(first, end - 2):
                value = min(value * 10 + data[at] - _ZERO, EXACT)
            return end - 2 if value < EXACT else -1
    elif size >= 5 and (data[end - 3] == _PLUS or data[end - 4] == _PLUS):
        return -1 if _is_rounded(data, start, end) else end
    elif 4 <= size <= 5 and data[end - 1] | 32 == ord("e"):
        word = 0
        for at in range(start, end):
            word = word << 8 | data[at]
        if word in _WORDS:
            for at in range(start, end):
                data[at] |= 32
    return end


@inlined
def copy(source: np.ndarray, start: int, end: int, target: np.ndarray, at: int) -> int:
    for i in range(end - start):
        target[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + end - start


@compiled
def canonicalize_ids(
    data: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New bytes and offsets for a string array, and which of its values are refused."""
    out = data[offsets[0] : offsets[-1]].copy()
    ends = np.zeros(len(offsets), np.int64)
    refused = np.zeros(len(offsets) - 1, np.bool_)
    for i in range(len(refused)):
        if ends[i] != offsets[i] - offsets[0]:  # an earlier token got shorter
            copy(data, offsets[i], offsets[i + 1], out, ends[i])
        end = canonicalize_id(out, ends[i], ends[i] + offsets[i + 1] - offsets[i])
        refused[i] = end < 0
        ends[i + 1] = max(end, ends[i])
    return out, ends, refused


@inlined
def fingerprint(data: np.ndarray, start: int, end: int) -> np.uint64:
    """The sum of (byte + 1) * HASH_FACTOR ** (distance from the end + 1), modulo 2 ** 64.

    It is stored in models, so it cannot change, and TensorFlow's integer ops can compute it.
    """
    total = np.uint64(0)
    for at in range(start, end):
        total = (total + data[np.uint64(at)] + np.uint64(1)) * np.uint64(HASH_FACTOR)
    return total


@compiled
def fingerprints(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(out)):
        out[i] = fingerprint(data, offsets[i], offsets[i + 1])
    return out


@compiled
def scrambled(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer: each bit of a result depends on every bit of its uint64."""
    results = np.empty(len(numbers), np.uint64)
    for i, x in enumerate(numbers):
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        results[i] = x ^ x >> np.uint64(31)
    return results
