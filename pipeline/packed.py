"""The compiled row encoder: it follows a schema's steps over cells packed as MessagePack.

It takes the usual values only. At anything else, a bad value included, it gives up, and the
Arrow route in `Schema.encode` has the last word.
"""

import numpy as np

from clickforest.pipeline import limits, printed, words
from clickforest.pipeline.features import cross, numeric, time, vector
from clickforest.pipeline.features.base import Op
from clickforest.pipeline.lexicon import MISSING, RESERVED, Lexicon, find
from clickforest.pipeline.messagepack import BLANK, LIST, NUMBER, TEXT, as_id, as_number, header
from clickforest.pipeline.native import compiled, routine
from clickforest.pipeline.tokens import copy, respell

_mix = routine(cross.mix)
_OPENERS = tuple(printed.OPENERS.encode())
GAVE_UP = -1


@routine
def _ids(
    data: np.ndarray,
    at: int,
    lexicon: Lexicon,
    step: np.ndarray,
    separator: np.ndarray,
    scratch: np.ndarray,
    items: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Appends a list's items; gives the next cell's position and the new number of items."""
    first, size, hashed = step[3], step[4], step[5] != 0
    kind, start, length = header(data, at)
    if kind == TEXT:
        end, begin = start + length, start
        if length > limits.LIST_ITEMS or data[start] in _OPENERS:
            return GAVE_UP, count
        while begin < end:
            stop = begin
            while stop < end:
                matched = 0
                while (
                    matched < len(separator)
                    and stop + matched < end
                    and data[stop + matched] == separator[matched]
                ):
                    matched += 1
                if matched == len(separator):
                    break
                stop += 1
            token = respell(scratch, 0, copy(data, begin, stop, scratch, 0))
            if token < 0:
                return GAVE_UP, count
            if token:
                items[count] = find(lexicon, first, size, hashed, scratch, 0, token)
                count += 1
            begin = stop + len(separator)
        return end, count
    if kind == BLANK:
        return start, count
    if kind != LIST or length > limits.LIST_ITEMS:
        return GAVE_UP, count
    for _ in range(length):
        start, token = as_id(data, start, scratch)
        if start < 0:
            return GAVE_UP, count
        if token:
            items[count] = find(lexicon, first, size, hashed, scratch, 0, token)
            count += 1
    return start, count


@routine
def _text(data: np.ndarray, at: int, folding: np.ndarray, folded: np.ndarray) -> tuple[int, int]:
    kind, start, length = header(data, at)
    if kind != TEXT and kind != BLANK:
        return GAVE_UP, 0
    return start + length, words.fold(data, start, start + length, folding, folded)


@routine
def _vector(data: np.ndarray, at: int, scale: float, out: np.ndarray) -> int:
    kind, at, length = header(data, at)
    if kind != BLANK and (kind != LIST or length not in (0, len(out))):
        return GAVE_UP
    for i in range(len(out)):
        number = 0.0
        if length:
            at, number = as_number(data, at)
            if at < 0:
                return GAVE_UP
        number = np.float64(np.float32(number))
        out[i] = min(max(number * scale, -vector.CLIP), vector.CLIP) if np.isfinite(number) else 0
    return at


@routine
def _time(data: np.ndarray, at: int, constants: np.ndarray) -> tuple[int, int]:
    """`Time.plain` hands over seconds as a list of one."""
    kind, start, length = header(data, at)
    if kind == LIST and length == 1:
        at, seconds = as_number(data, start)
    elif kind == BLANK or (kind == NUMBER and constants[0]):
        at, seconds = as_number(data, at)
        seconds /= constants[0]
    else:
        return GAVE_UP, 0
    if np.isnan(seconds):
        return at, MISSING
    if abs(seconds) > time.LAST_SECOND:
        return GAVE_UP, 0
    step, cycle, origin = int(constants[1]), int(constants[2]), int(constants[3])
    return at, (int(np.floor(seconds)) // step + origin) % cycle + RESERVED


@compiled
def encode_rows(
    data: np.ndarray,
    steps: np.ndarray,
    constants: np.ndarray,
    lexicon: Lexicon,
    folding: np.ndarray,
    shape: tuple[int, int, int],
    shared: int,
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Whether it succeeded, and the arrays of an `Encoded`.

    `data` is a list of rows, each a list of cells. A step is (op, field slot, value slot, the
    block's first, size and hashed, the start and end of its constants). The first `shared` steps
    run for the first row alone, and the other rows, which lack those cells, copy the result.
    """
    _, at, rows = header(data, 0)
    ids = np.zeros((rows, shape[0]), np.int32)
    values = np.zeros((rows, shape[1]), np.float32)
    spans = np.zeros((rows, shape[2], 2), np.int64)
    lengths = np.zeros((rows, shape[2]), np.int64)
    items = np.empty(len(data) if shape[2] else 0, np.int32)
    scratch = np.empty(len(data) + 32, np.uint8)
    folded = np.empty((2 if len(folding) else 0, words.FOLDED_BYTES), np.uint8)
    keys = np.empty((len(folded), words.MAX_LETTERS), np.uint64)
    done = _run(
        data, at, steps, constants, lexicon, folding, shared, scratch, folded, keys,
        ids, values, spans, lengths, items,
    )  # fmt: skip
    return done >= 0, ids, values, spans, items[: max(done, 0)]


@routine
def _run(
    data: np.ndarray,
    at: int,
    steps: np.ndarray,
    all_constants: np.ndarray,
    lexicon: Lexicon,
    folding: np.ndarray,
    shared: int,
    scratch: np.ndarray,
    folded: np.ndarray,
    keys: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    spans: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
) -> int:
    count = 0
    for row in range(len(ids)):
        at = header(data, at)[1]
        if row and shared:
            copy(ids[0], 0, ids.shape[1], ids[row], 0)
            copy(values[0], 0, values.shape[1], values[row], 0)
            for slot in range(spans.shape[1]):
                spans[row, slot, 0], spans[row, slot, 1] = spans[0, slot, 0], spans[0, slot, 1]
        for s in range(shared if row else 0, len(steps)):
            op, slot, value, first, size, hashed, low, high = steps[s]
            constants = all_constants[low:high]
            if op == Op.ID:
                at, end = as_id(data, at, scratch)
                ids[row, slot] = find(lexicon, first, size, hashed != 0, scratch, 0, end)
            elif op == Op.NUMBER:
                at, number = as_number(data, at)
                bucket, values[row, value] = numeric.apply(number, constants)
                ids[row, slot] = first + bucket
            elif op == Op.IDS:
                start = count
                at, count = _ids(data, at, lexicon, steps[s], constants[2:], scratch, items, count)
                spans[row, slot, 0] = max(start, count - int(constants[0]))
                spans[row, slot, 1] = count
                lengths[row, slot] = count - start
                if lengths[row, int(constants[1])] != count - start:
                    return GAVE_UP
            elif op == Op.TEXT:
                at, end = _text(data, at, folding, folded[0])
                spans[row, slot, 0] = count
                start, stop, cursor = words.next_token(folded[0], end, 0, constants[0] != 0)
                while start >= 0:
                    items[count] = find(lexicon, first, size, False, folded[0], start, stop)
                    count += 1
                    start, stop, cursor = words.next_token(
                        folded[0], end, cursor, constants[0] != 0
                    )
                spans[row, slot, 1] = count
            elif op == Op.OVERLAP:
                at, end = _text(data, at, folding, folded[0])
                if at >= 0:
                    at, other = _text(data, at, folding, folded[1])
                    words.overlap(folded, end, other, keys, values[row, value:])
            elif op == Op.VECTOR:
                at = _vector(data, at, constants[1], values[row, value : value + int(constants[0])])
            elif op == Op.TIME:
                at, local = _time(data, at, constants)
                ids[row, slot] = first + local
            else:
                key = 0
                for i in range(0, len(constants), 2):
                    key = _mix(key, ids[row, int(constants[i])] - int(constants[i + 1]))
                ids[row, slot] = first + RESERVED + key % (size - RESERVED)
            if at < 0:
                return GAVE_UP
    return count
