"""The compiled route from a request's cells, packed as MessagePack, to all of a model's cells.

It joins the side tables and reads the counters and histories, and its output is what the row
encoder's kernel takes. Like that one, it gives up at anything unusual, and Arrow takes over.
"""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.messagepack import (
    BLANK,
    LIST,
    NUMBER,
    OTHER,
    as_id,
    as_number,
    header,
)
from clickforest.pipeline.events import feed, kernels, keys, side_tables
from clickforest.pipeline.events.index import ABSENT
from clickforest.pipeline.events.kernels import AMOUNTS, DELAY, MAX_LENGTH, QUIET, SPANS, Memory
from clickforest.pipeline.events.side_tables import SideTables
from clickforest.pipeline.features.counter import TIMES
from clickforest.pipeline.features.time import LAST_SECOND
from clickforest.pipeline.values.tokens import copy, fingerprint
from clickforest.runtime.jit import as_int, inlined, routine

GAVE_UP, NO_ROOM = -1, -2
NO_CELL = -1
_NIL, _FLOAT, _TEXT, _LIST = 0xC0, 0xCB, 0xDB, 0xDD
_HEADER_BYTES, _FLOAT_BYTES, _LONGEST_NUMBER = 5, 9, 21
_TIMES = len(TIMES)


class Program(NamedTuple):
    """Cells are known by their place among `Joiner.inputs`. Matrices are padded with NO_CELL."""

    given: np.ndarray
    """[2, cells]: those of the context, and those that each row has."""
    wanted: np.ndarray
    """[2, cells]: those to write once, and those to write for each row."""
    join_keys: np.ndarray
    join_cells: np.ndarray
    """[joins, 1 + cells]: 0 if the context decides the join and else 1, then the table's cells."""
    live_keys: np.ndarray
    live_of: np.ndarray
    """For each cell, the number of its counter or history."""
    clock: int


class Live(NamedTuple):
    """A state and the tables, as they are now."""

    memory: Memory
    item_data: np.ndarray
    item_offsets: np.ndarray
    gaps: np.ndarray
    tables: SideTables


class Buffers(NamedTuple):
    cells: np.ndarray
    """The bytes of the row in hand. The first is a blank cell."""
    spans: np.ndarray
    """[2, cells, 2]: where each cell lies, with the context alone and with the row."""
    token: np.ndarray
    numbers: np.ndarray
    """[2, enough]: scratch for a record, and a counter's values or a history's items."""
    out: np.ndarray

    @classmethod
    def of(cls, program: Program, live: Live, size: int) -> "Buffers":
        longest = max(live.memory.records.shape[1], live.memory.rules[:, MAX_LENGTH].max(initial=0))
        cells, token, out = np.empty((3, size), np.uint8)
        spans = np.empty((2, len(program.live_of), 2), np.int64)
        return cls(cells, spans, token, np.empty((2, int(longest))), out)


@inlined
def _end_of(data: np.ndarray, at: int) -> int:
    """Of a plain value or a flat list."""
    kind, at, length = header(data, at)
    if kind != LIST:
        return GAVE_UP if kind == OTHER else at + length
    for _ in range(length):
        kind, at, size = header(data, at)
        if kind in (LIST, OTHER):
            return GAVE_UP
        at += size
    return at


@inlined
def _is_blank(data: np.ndarray, at: int) -> bool:
    kind = header(data, at)[0]
    return kind == BLANK or (kind == NUMBER and np.isnan(as_number(data, at)[1]))


@inlined
def _take(
    data: np.ndarray, at: int, numbers: np.ndarray, buffers: Buffers, used: int
) -> tuple[int, int]:
    """Copies the next values into those of the numbered cells that are still blank. Gives the
    next value's place and the bytes in use, or a negative number for those."""
    spans = buffers.spans[1]
    for cell in numbers:
        if cell == NO_CELL:
            break
        end = _end_of(data, at)
        if end < 0:
            return at, GAVE_UP
        if used + end - at + _LONGEST_NUMBER > len(buffers.cells):
            return at, NO_ROOM
        if spans[cell, 0] == 0 and not _is_blank(data, at):
            spans[cell, 0], used = used, copy(data, at, end, buffers.cells, used)
            spans[cell, 1] = used
        at = end
    return at, used


@inlined
def _key(numbers: np.ndarray, owner: int, buffers: Buffers) -> tuple[bool, np.uint64]:
    """Whether the cells are usual ids, and their key."""
    state = keys.START
    for cell in numbers:
        if cell != NO_CELL:
            after, end = as_id(buffers.cells, buffers.spans[1, cell, 0], buffers.token, as_int(0))
            if after < 0:
                return False, state
            state = keys.with_id(state, fingerprint(buffers.token, as_int(0), end))
    return True, keys.finished(state, owner)


@inlined
def _time(program: Program, buffers: Buffers, now: float) -> float:
    """NaN if it is unusual."""
    if program.clock == NO_CELL or buffers.spans[1, program.clock, 0] == 0:
        return now
    after, seconds = as_number(buffers.cells, buffers.spans[1, program.clock, 0])
    return seconds if after >= 0 and abs(seconds) <= LAST_SECOND else np.nan


@inlined
def _join(
    program: Program, tables: SideTables, side: int, time: float, buffers: Buffers, used: int
) -> int:
    for number in range(len(program.join_keys)):
        if program.join_cells[number, 0] != side:
            continue
        is_usual, key = _key(program.join_keys[number], number, buffers)
        if not is_usual:
            return GAVE_UP
        found, rows = side_tables.find(tables, key, time), tables.stored
        if found >= len(rows.keys):
            found, rows = found - len(rows.keys), tables.updates
        if found != ABSENT:
            at = header(rows.data, rows.offsets[found])[1]
            used = _take(rows.data, at, program.join_cells[number, 1:], buffers, used)[1]
        if used < 0:
            break
    return used


@inlined
def _read_side(
    program: Program,
    tables: SideTables,
    side: int,
    data: np.ndarray,
    at: int,
    now: float,
    buffers: Buffers,
    used: int,
) -> tuple[int, int, float]:
    """Reads the context (side 0) or a row (1), with its joins. As `_take`, and then the time."""
    spans = buffers.spans
    for cell in range(spans.shape[1]):
        spans[1, cell, 0] = spans[0, cell, 0] if side else 0
        spans[1, cell, 1] = spans[0, cell, 1] if side else 1
    buffers.cells[0] = _NIL
    at, used = _take(data, header(data, at)[1], program.given[side], buffers, used)
    time = _time(program, buffers, now)
    if used >= 0:
        used = GAVE_UP if np.isnan(time) else _join(program, tables, side, time, buffers, used)
    for cell in range(0 if side else spans.shape[1]):
        spans[0, cell, 0], spans[0, cell, 1] = spans[1, cell, 0], spans[1, cell, 1]
    return at, used, time


@inlined
def _put(out: np.ndarray, at: int, tag: int, bits: int, size: int) -> int:
    out[at] = tag
    for i in range(size):
        out[np.uint64(at + size - i)] = bits >> 8 * i
    return at + size + 1


@inlined
def _put_counter(
    live: Live, key: np.uint64, time: float, rule: np.ndarray, buffers: Buffers, at: int
) -> int:
    memory, out = live.memory, buffers.out
    values = buffers.numbers[1, : (memory.nodes.shape[1] - AMOUNTS) * as_int(rule[SPANS]) + _TIMES]
    if at + _HEADER_BYTES + _FLOAT_BYTES * len(values) > len(out):
        return NO_ROOM
    scratch = buffers.numbers[0, : memory.records.shape[1]]
    kernels.read_counter(memory, key, time, scratch, values)
    silence = feed.silence(live.gaps, time, time - memory.timing[DELAY], memory.timing[QUIET])
    values[-1] = max(values[-1], silence)
    at = _put(out, at, _LIST, len(values), 4)
    for value in values:
        at = _put(out, at, _FLOAT, np.float64(value).view(np.int64), 8)
    return at


@inlined
def _put_history(live: Live, key: np.uint64, time: float, buffers: Buffers, at: int) -> int:
    items, out = buffers.numbers[1], buffers.out
    count = kernels.read_history(live.memory, key, time, items)
    at = _put(out, at, _LIST, count, 4)
    for item in items[:count]:
        start, end = live.item_offsets[as_int(item)], live.item_offsets[as_int(item) + 1]
        if at + _HEADER_BYTES + end - start > len(out):
            return NO_ROOM
        at = copy(live.item_data, start, end, out, _put(out, at, _TEXT, end - start, 4))
    return at


@inlined
def _put_cells(
    program: Program, live: Live, side: int, time: float, buffers: Buffers, at: int
) -> int:
    for cell in program.wanted[side]:
        if cell == NO_CELL or at < 0:
            break
        start, end = buffers.spans[1, cell, 0], buffers.spans[1, cell, 1]
        if at + end - start + _HEADER_BYTES > len(buffers.out):
            return NO_ROOM
        number = program.live_of[cell]
        if start or number == NO_CELL:
            at = copy(buffers.cells, start, end, buffers.out, at)
            continue
        is_usual, key = _key(program.live_keys[number], number, buffers)
        if not is_usual:
            return GAVE_UP
        if live.memory.rules[number, MAX_LENGTH]:
            at = _put_history(live, key, time, buffers, at)
        else:
            at = _put_counter(live, key, time, live.memory.rules[number], buffers, at)
    return at


@routine
def complete_rows(
    program: Program, live: Live, buffers: Buffers, data: np.ndarray, now: float
) -> int:
    """`data` is a list of the context and the rows, each a list of cells. Gives the number of
    bytes in `buffers.out`, or GAVE_UP or NO_ROOM."""
    tables, zero, one = live.tables, as_int(0), as_int(1)
    _, at, count = header(data, zero)
    at, context_bytes, now = _read_side(program, tables, zero, data, at, now, buffers, one)
    if context_bytes < 0:
        return context_bytes
    size = _put(buffers.out, zero, _LIST, count - 1, 4)
    for row in range(count - 1):
        at, used, time = _read_side(program, tables, one, data, at, now, buffers, context_bytes)
        if used < 0 or size + _HEADER_BYTES > len(buffers.out):
            return used if used < 0 else NO_ROOM
        size = _put(buffers.out, size, _LIST, zero, 4)  # the row encoder does not read the length
        for side in range(1 if row else 0, 2):
            size = _put_cells(program, live, side, time, buffers, size)
        if size < 0:
            break
    return size


@routine
def read_events(
    program: Program,
    live: Live,
    buffers: Buffers,
    data: np.ndarray,
    times: np.ndarray,
    found: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Writes each row's time and `live_keys`, and the ids in its wanted cells to `buffers.out`,
    with their `ends`. A row without a time gets infinity. Otherwise as `complete_rows`."""
    tables, zero, one, count = live.tables, as_int(0), as_int(1), 0
    at = _read_side(program, tables, zero, data, header(data, zero)[1], np.inf, buffers, one)[0]
    for row in range(len(times)):
        at, used, times[row] = _read_side(program, tables, one, data, at, np.inf, buffers, one)
        if used < 0:
            return used
        for number in range(len(program.live_keys)):
            is_usual, found[row, number] = _key(program.live_keys[number], number, buffers)
            if not is_usual:
                return GAVE_UP
        for cell in program.wanted[1]:
            if cell == NO_CELL:
                break
            if ends[count] + used + _LONGEST_NUMBER > len(buffers.out):
                return NO_ROOM
            start = buffers.spans[1, cell, 0]
            after, ends[count + 1] = as_id(buffers.cells, start, buffers.out, ends[count])
            if after < 0:
                return GAVE_UP
            count += 1
    return ends[count]
