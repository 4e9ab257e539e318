"""Text into words and letter trigrams, in any script.

Folding is a table look-up, and the table is stored with a model: ICU, Arrow and Python disagree on
letter case, and each changes with its Unicode version.
"""

import functools
import unicodedata

import numpy as np

from clickforest.pipeline.native import as_int, frozen, inlined, routine
from clickforest.pipeline.tokens import copy, fingerprint

SPACE = 32
TABLE_SIZE = 0x20000  # code points past it are ideographs, and stay as they are
IDEOGRAPHS = (0x3400, 0x9FFF)  # written without spaces, so each counts as a word
MAX_LETTERS = 1000
FOLDED_BYTES = 4 * MAX_LETTERS + 8
OVERLAPS = (
    *(f"{unit}_{share}" for unit in ("words", "trigrams") for share in ("found", "covered")),
    *("first_word", "last_word", "all_words", "length"),
)


@functools.cache
def fold_table() -> np.ndarray:
    """Each code point in lower case and plain width, or a space unless it is part of a word."""
    table = np.full(TABLE_SIZE, SPACE, np.int32)
    for point in range(TABLE_SIZE):
        category = unicodedata.category(letter := chr(point))
        if category[0] in "LNM" or (category == "So" and point >= 0x1F000):
            folded = unicodedata.normalize("NFKC", letter).casefold()
            table[point] = ord(folded if len(folded) == 1 else letter.lower()[0])
    return frozen(table)


def room() -> tuple[np.ndarray, np.ndarray]:
    """For two folded texts, and for their tokens' keys."""
    return np.empty((2, FOLDED_BYTES), np.uint8), np.empty((2, MAX_LETTERS), np.uint64)


@inlined
def _width(text: np.ndarray, at: int) -> int:
    lead = text[np.uint64(at)]
    return 1 if lead < 0x80 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4


@inlined
def _decode(text: np.ndarray, at: int, width: int) -> int:
    point = as_int(text[at]) & (0xFF >> width + 1 if width > 1 else 0x7F)
    for i in range(1, width):
        point = point << 6 | text[at + i] & 0x3F
    return point


@routine
def fold(text: np.ndarray, start: int, end: int, table: np.ndarray, out: np.ndarray) -> int:
    """Writes the first MAX_LETTERS of UTF-8 text as " word word ", and gives the size."""
    out[0], size, at, before = SPACE, 1, start, SPACE
    for _ in range(MAX_LETTERS):
        width = _width(text, at) if at < end else 1
        if at + width > end:
            break
        point = _decode(text, at, width)
        at += width
        point = table[np.uint64(point)] if point < len(table) else point
        if point >= 0x80:
            width = 2 if point < 0x800 else 3 if point < 0x10000 else 4
            out[size] = 0xFF00 >> width | point >> 6 * (width - 1)
            for i in range(1, width):
                out[size + i] = 0x80 | point >> 6 * (width - 1 - i) & 0x3F
            size += width
        else:  # without a branch, which each word's end would mispredict
            out[np.uint64(size)] = point
            size += (point != SPACE) | (before != SPACE)
        before = point
    if before != SPACE:
        out[size] = SPACE
        size += 1
    return size


@inlined
def _is_ideograph(folded: np.ndarray, at: int) -> bool:
    return _width(folded, at) == 3 and IDEOGRAPHS[0] <= _decode(folded, at, 3) <= IDEOGRAPHS[1]


@inlined
def next_token(folded: np.ndarray, size: int, at: int, trigrams: bool) -> tuple[int, int, int]:
    """The next token's start and end, and where to go on. Begin at 0; stop when start is -1."""
    while at < size - 1:
        second = at + _width(folded, at)
        if trigrams and folded[second] != SPACE:
            third = second + _width(folded, second)
            return at, third + _width(folded, third), second
        if not trigrams and folded[at] != SPACE:
            if not _is_ideograph(folded, at):
                while folded[second] != SPACE and not _is_ideograph(folded, second):
                    second += _width(folded, second)
            return at, second, second
        at = second
    return -1, -1, size


def split_all(
    text: np.ndarray, bounds: np.ndarray, table: np.ndarray, trigrams: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each text's number of tokens, and all the tokens' bytes and offsets."""
    letters = np.minimum(np.diff(bounds), MAX_LETTERS).sum()
    data = np.empty(letters * (12 if trigrams else 4), np.uint8)
    lengths, offsets = np.zeros(len(bounds) - 1, np.int64), np.empty(letters + 1, np.int64)
    count = _split_all(text, bounds, table, trigrams, room()[0][0], lengths, data, offsets)
    return lengths, data[: offsets[count]], offsets[: count + 1]


@routine
def _split_all(
    text: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    trigrams: bool,
    folded: np.ndarray,
    lengths: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
) -> int:
    offsets[0] = count = 0
    for row in range(len(lengths)):
        size = fold(text, bounds[row], bounds[row + 1], table, folded)
        start, end, at = next_token(folded, size, as_int(0), trigrams)
        while start >= 0:
            offsets[count + 1] = copy(folded, start, end, data, offsets[count])
            count += 1
            lengths[row] += 1
            start, end, at = next_token(folded, size, at, trigrams)
    return count


@routine
def _keys(folded: np.ndarray, size: int, trigrams: bool, keys: np.ndarray) -> int:
    count = 0
    start, end, at = next_token(folded, size, as_int(0), trigrams)
    while start >= 0:
        keys[count] = fingerprint(folded, start, end)
        count += 1
        start, end, at = next_token(folded, size, at, trigrams)
    return count


@inlined
def _found(keys: np.ndarray, among: np.ndarray) -> float:
    total = 0
    for i in range(len(keys)):
        hit = False
        for j in range(len(among)):
            hit |= keys[i] == among[j]
        total += hit
    return total / max(len(keys), 1)


@routine
def overlap(folded: np.ndarray, size: int, other: int, keys: np.ndarray, out: np.ndarray) -> None:
    """Writes the OVERLAPS of the texts folded[0, :size] and folded[1, :other]."""
    for unit in range(2):
        a = keys[0, : _keys(folded[0], size, unit == 1, keys[0])]
        b = keys[1, : _keys(folded[1], other, unit == 1, keys[1])]
        out[2 * unit], out[2 * unit + 1] = _found(a, b), _found(b, a)
        if unit == 0:
            out[4], out[5] = _found(a[:1], b), _found(a[max(len(a) - 1, 0) :], b)
            out[6], out[7] = out[0] == 1, np.log1p(len(a)) / 2
    for i in range(len(OVERLAPS)):
        out[i] = 4 * out[i] - 2  # about the spread of other scaled values


@routine
def overlap_all(
    a: np.ndarray,
    a_bounds: np.ndarray,
    b: np.ndarray,
    b_bounds: np.ndarray,
    table: np.ndarray,
    folded: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        size = fold(a, a_bounds[row, 0], a_bounds[row, 1], table, folded[0])
        other = fold(b, b_bounds[row, 0], b_bounds[row, 1], table, folded[1])
        overlap(folded, size, other, keys, out[row])
