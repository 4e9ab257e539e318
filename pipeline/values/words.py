"""Compiled code that splits text in any script into words and letter trigrams.

Folding is a table look-up, and the table is stored with a model: ICU, Arrow and Python disagree on
letter case, and each changes with its Unicode version.
"""

import functools
import unicodedata
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.values.tokens import copy, fingerprint
from clickforest.runtime.jit import as_int, frozen, inlined, routine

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
        letter = chr(point)
        category = unicodedata.category(letter)
        if category[0] in "LNM" or (category == "So" and point >= 0x1F000):
            folded = unicodedata.normalize("NFKC", letter).casefold()
            table[point] = ord(folded if len(folded) == 1 else letter.lower()[0])
    return frozen(table)


class TextBuffers(NamedTuple):
    """Scratch buffers for one text, or for two that are compared."""

    folded: np.ndarray
    keys: np.ndarray
    letters: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def new(cls) -> "TextBuffers":
        places = np.empty((3, MAX_LETTERS + 3), np.int64)
        return cls(np.empty((2, FOLDED_BYTES), "u1"), np.empty((2, MAX_LETTERS), "u8"), *places)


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


@routine
def split(folded: np.ndarray, start: int, end: int, trigrams: bool, scratch: TextBuffers) -> int:
    """Counts the tokens in folded[start:end], and writes their `scratch.starts` and `.ends`.

    It writes each candidate and then counts it or not, as a branch would miss at every word's end.
    """
    letters, starts, ends = scratch.letters, scratch.starts, scratch.ends
    size, count, parted = 0, 0, True
    for at in range(start, end):
        letters[np.uint64(size)] = at
        size += folded[np.uint64(at)] & 0xC0 != 0x80
    letters[size] = end
    for i in range(1, size - 1):
        is_letter = folded[np.uint64(letters[i])] != SPACE
        if trigrams:
            starts[np.uint64(count)], ends[np.uint64(count)] = letters[i - 1], letters[i + 2]
            count += is_letter
        else:
            alone = _is_ideograph(folded, letters[i])
            starts[np.uint64(count)] = letters[i]
            count += is_letter & (parted | alone)
            ends[np.uint64(count - is_letter)] = letters[i + 1]
            parted = alone | (not is_letter)
    return count


def split_all(
    text: np.ndarray, bounds: np.ndarray, table: np.ndarray, trigrams: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each text's number of tokens, and all the tokens' bytes and offsets."""
    letters = np.minimum(np.diff(bounds), MAX_LETTERS).sum()
    data = np.empty(letters * (12 if trigrams else 4), np.uint8)
    lengths, offsets = np.zeros(len(bounds) - 1, np.int64), np.empty(letters + 1, np.int64)
    count = _split_all(text, bounds, table, trigrams, TextBuffers.new(), lengths, data, offsets)
    return lengths, data[: offsets[count]], offsets[: count + 1]


@routine
def _split_all(
    text: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    trigrams: bool,
    scratch: TextBuffers,
    lengths: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
) -> int:
    offsets[0], count, folded = 0, 0, scratch.folded[0]
    for row in range(len(lengths)):
        size = fold(text, bounds[row], bounds[row + 1], table, folded)
        lengths[row] = split(folded, as_int(0), size, trigrams, scratch)
        for i in range(lengths[row]):
            start, end = scratch.starts[i], scratch.ends[i]
            offsets[count + 1] = copy(folded, start, end, data, offsets[count])
            count += 1
    return count


@inlined
def _keys(scratch: TextBuffers, side: int, size: int, trigrams: bool) -> int:
    folded, keys = scratch.folded[side], scratch.keys[side]
    count = split(folded, as_int(0), size, trigrams, scratch)
    for i in range(count):
        keys[i] = fingerprint(folded, scratch.starts[i], scratch.ends[i])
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
def overlap(scratch: TextBuffers, size: int, other: int, out: np.ndarray) -> None:
    """Writes the OVERLAPS of scratch.folded[0, :size] and scratch.folded[1, :other]."""
    for unit in range(2):
        a = scratch.keys[0][: _keys(scratch, as_int(0), size, unit == 1)]
        b = scratch.keys[1][: _keys(scratch, as_int(1), other, unit == 1)]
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
    scratch: TextBuffers,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        size = fold(a, a_bounds[row, 0], a_bounds[row, 1], table, scratch.folded[0])
        other = fold(b, b_bounds[row, 0], b_bounds[row, 1], table, scratch.folded[1])
        overlap(scratch, size, other, out[row])
