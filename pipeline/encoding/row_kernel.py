"""The compiled row encoder: it follows a schema's steps over cells packed as MessagePack.

It takes the usual values only. At anything else, a bad value included, it gives up, and the
Arrow route in `Schema.encode` encodes the row or names the fault.
"""

from typing import Any, NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.messagepack import BLANK, LIST, TEXT, as_id, as_number, header
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import counter, cross, numeric, time, vector
from clickforest.pipeline.features.base import Op
from clickforest.pipeline.layout.vocabulary import (
    LOOKUP,
    MISSING,
    QUEUE_SIZE,
    RESERVED,
    UNKNOWN,
    VocabularyTable,
    enqueue,
    flush,
    short_hash,
)
from clickforest.pipeline.values import printed, words
from clickforest.pipeline.values.tokens import canonicalize_id, copy
from clickforest.runtime import limits
from clickforest.runtime.jit import as_int, inlined, routine

STEP = np.dtype(
    [(name, "i8") for name in ("op", "slot", "value", "first", "size", "hashed", "low", "high")]
)
"""The slots of its field and its first value, its block, and where its constants lie."""

_mix, _bucket = inlined(cross.mix), inlined(time.bucket)
_OPENERS = tuple(printed.OPENERS.encode())
_GAVE_UP = -1
_MOST_GROWTH = 5  # `false` is packed as one byte


class Buffers(NamedTuple):
    """Output and scratch buffers for the row kernel."""

    found: np.ndarray
    """Every row's ids, and then the lists' items."""
    values: np.ndarray
    spans: np.ndarray
    hashes: np.ndarray
    text: np.ndarray
    """The tokens of the row in hand."""
    tokens: np.ndarray
    """Where each single field's token starts and ends in `text`."""
    queue: np.ndarray
    lengths: np.ndarray
    """Of the row's lists, before they are cut."""
    scratch: words.TextBuffers

    @classmethod
    def of(cls, schema: Schema, rows: int, size: int) -> "Buffers":
        """For `rows` rows that take at most `size` bytes."""
        singles, lists = len(schema.singles), len(schema.lists)
        return cls(
            np.empty(rows * singles + (size if lists else 0), np.int32),
            np.empty((rows, len(schema.values)), np.float32),
            np.empty((rows, lists, 2), np.int64),
            np.zeros((rows, singles), np.uint32),
            np.empty(_MOST_GROWTH * size, np.uint8),
            np.empty((singles, 2), np.int64),
            np.empty(QUEUE_SIZE, LOOKUP),
            np.empty(lists, np.int64),
            words.TextBuffers.new(),
        )

    def encoded(self, singles: int, items: int | None = None) -> Encoded:
        ids = self.found[: len(self.values) * singles].reshape(len(self.values), singles)
        return Encoded(ids, self.values, self.spans, self.found[ids.size :][:items], self.hashes)


@inlined
def _piece_end(data: np.ndarray, at: int, end: int, separator: np.ndarray) -> int:
    for stop in range(at, end - len(separator) + 1):
        matched = 0
        while matched < len(separator) and data[np.uint64(stop + matched)] == separator[matched]:
            matched += 1
        if matched == len(separator):
            return stop
    return end


@inlined
def _enqueue(
    vocabulary_table: VocabularyTable,
    step: Any,
    buffers: Buffers,
    start: int,
    end: int,
    place: int,
    waiting: int,
) -> int:
    block = (step.first, step.size, step.hashed != 0)
    return enqueue(
        vocabulary_table,
        block,
        buffers.text,
        start,
        end,
        buffers.found,
        place,
        buffers.queue,
        waiting,
    )


@inlined
def _list(
    data: np.ndarray,
    at: int,
    separator: np.ndarray,
    vocabulary_table: VocabularyTable,
    step: Any,
    buffers: Buffers,
    state: tuple[int, int, int],
) -> tuple[int, tuple[int, int, int]]:
    """Queues look-ups for a list or delimited text. Gives the next cell and the new state."""
    (used, place, waiting), text = state, buffers.text
    kind, at, left = header(data, at)
    end, is_printed = at + left, kind == TEXT and data[at] in _OPENERS
    if kind not in (TEXT, LIST, BLANK) or left > limits.LIST_ITEMS or is_printed:
        return _GAVE_UP, state
    is_lone_item = kind == LIST and left == 1
    while left > 0:
        start = used
        if kind == TEXT:
            stop = _piece_end(data, at, end, separator)
            used = canonicalize_id(text, start, copy(data, at, stop, text, start))
            at = min(stop + len(separator), end)
            left = end - at
        else:
            at, used = as_id(data, at, text, start)
            left -= 1
        if min(at, used) < 0:
            return _GAVE_UP, state
        if is_lone_item and _piece_end(text, start, used, separator) < used:
            return _GAVE_UP, state  # `IdList.as_requested` decides whether it is delimited text
        if used > start:
            place, waiting = (
                place + 1,
                _enqueue(vocabulary_table, step, buffers, start, used, place, waiting),
            )
    return at, (used, place, waiting)


@inlined
def _text(data: np.ndarray, at: int, folding: np.ndarray, folded: np.ndarray) -> tuple[int, int]:
    kind, start, length = header(data, at)
    if kind != TEXT and kind != BLANK:
        return _GAVE_UP, 0
    return start + length, words.fold(data, start, start + length, folding, folded)


@inlined
def _vector(data: np.ndarray, at: int, scale: float, out: np.ndarray) -> int:
    kind, at, length = header(data, at)
    if kind != BLANK and (kind != LIST or length not in (0, len(out))):
        return _GAVE_UP
    for i in range(len(out)):
        number = 0.0
        if length:
            at, number = as_number(data, at)
            if at < 0:
                return _GAVE_UP
        number = np.float64(np.float32(number))
        out[i] = min(max(number * scale, -vector.CLIP), vector.CLIP) if np.isfinite(number) else 0
    return at


@inlined
def _counter(data: np.ndarray, at: int, constants: np.ndarray, values: np.ndarray) -> int:
    out = values[: counter.size_of(constants)]
    kind, at, length = header(data, at)
    if kind != BLANK and (kind != LIST or length not in (0, len(out))):
        return _GAVE_UP
    for i in range(len(out)):
        out[i] = np.nan
        if length:
            at, out[i] = as_number(data, at)
            if at < 0:
                return _GAVE_UP
        if not np.isfinite(out[i]):
            out[i] = counter.NO_STATE if i == len(out) - 1 else 0
    counter.apply(out, constants, out)
    return at


@inlined
def _time(data: np.ndarray, at: int, parts: np.ndarray, out: np.ndarray) -> int:
    at, seconds = as_number(data, at)
    for i in range(len(parts) // 4):
        step, cycle, origin = int(parts[4 * i]), int(parts[4 * i + 1]), int(parts[4 * i + 2])
        known = abs(seconds) <= time.LAST_SECOND
        local = _bucket(int(np.floor(seconds)), step, cycle, origin) if known else MISSING
        out[i] = parts[4 * i + 3] + local
    return _GAVE_UP if abs(seconds) > time.LAST_SECOND else at


@routine
def encode_rows(
    steps: np.ndarray,
    all_constants: np.ndarray,
    vocabulary_table: VocabularyTable,
    folding: np.ndarray,
    shared: int,
    singles: int,
    buffers: Buffers,
    data: np.ndarray,
) -> int:
    """Fills `buffers` and gives the number of items, or a negative one if it gave up.

    `data` is a list of rows, each a list of cells. The first `shared` steps run for the first row
    alone, and the other rows, which lack those cells, copy the result.
    """
    found, values, spans, hashes, text, tokens, queue, lengths, scratch = buffers
    zero, base = as_int(0), len(values) * singles
    # The next cell, the next item's place in `found`, and the look-ups that wait.
    at, place, waiting = header(data, zero)[1], base, zero
    for row in range(len(values)):
        at, used, ids = header(data, at)[1], zero, row * singles
        if row and shared:
            copy(found, zero, singles, found, ids)
            copy(hashes[0], zero, singles, hashes[row], zero)
            copy(values[0], zero, values.shape[1], values[row], zero)
            for slot in range(spans.shape[1]):
                spans[row, slot, 0], spans[row, slot, 1] = spans[0, slot, 0], spans[0, slot, 1]
        for s in range(shared if row else 0, len(steps)):
            step = steps[s]
            op, slot, constants = step.op, step.slot, all_constants[step.low : step.high]
            if op == Op.ID:
                start = used
                at, used = as_id(data, at, text, start)
                tokens[slot, 0], tokens[slot, 1] = start, used
                waiting = _enqueue(
                    vocabulary_table, step, buffers, start, used, ids + slot, waiting
                )
            elif op == Op.NUMBER:
                at, number = as_number(data, at)
                bucket, values[row, step.value] = numeric.apply(number, constants)
                found[ids + slot] = step.first + bucket
            elif op == Op.POSITION:
                at, number = as_number(data, at)
                found[ids + slot] = step.first + max(numeric.apply(number, constants)[0], RESERVED)
            elif op == Op.IDS:
                first, state = place, (used, place, waiting)
                at, state = _list(data, at, constants[2:], vocabulary_table, step, buffers, state)
                used, place, waiting = state
                spans[row, slot, 0] = max(first, place - int(constants[0])) - base
                spans[row, slot, 1], lengths[slot] = place - base, place - first
                if lengths[int(constants[1])] != lengths[slot]:
                    return _GAVE_UP
            elif op == Op.TEXT:
                at, size = _text(data, at, folding, text[used:])
                spans[row, slot, 0] = place - base
                for i in range(words.split(text, used, used + size, constants[0] != 0, scratch)):
                    start, end = scratch.starts[i], scratch.ends[i]
                    waiting = _enqueue(vocabulary_table, step, buffers, start, end, place, waiting)
                    place += 1
                spans[row, slot, 1], used = place - base, used + size
            elif op == Op.OVERLAP:
                at, end = _text(data, at, folding, scratch.folded[0])
                if at >= 0:
                    at, other = _text(data, at, folding, scratch.folded[1])
                    words.overlap(scratch, end, other, values[row, step.value :])
            elif op == Op.VECTOR:
                out = values[row, step.value : step.value + int(constants[0])]
                at = _vector(data, at, constants[1], out)
            elif op == Op.COUNTER:
                at = _counter(data, at, constants, values[row, step.value :])
            elif op == Op.TIME:
                at = _time(data, at, constants, found[ids + slot :])
            else:
                waiting, key = flush(vocabulary_table, text, found, queue, waiting), zero
                for i in range(0, len(constants), 2):
                    key = _mix(key, found[ids + int(constants[i])] - int(constants[i + 1]))
                found[ids + slot] = step.first + RESERVED + key % (step.size - RESERVED)
            if at < 0:
                return _GAVE_UP
        waiting = flush(vocabulary_table, text, found, queue, waiting)
        for s in range(shared if row else 0, len(steps)):
            if steps[s].op == Op.ID:
                slot = steps[s].slot
                hashes[row, slot] = 0
                if found[ids + slot] == steps[s].first + UNKNOWN:
                    hashes[row, slot] = short_hash(text, tokens[slot, 0], tokens[slot, 1])
    return place - base
