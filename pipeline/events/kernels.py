"""Adds an event to a key, and reads a key as of a time. The backfill and the scorers both use it.

A key has a record and a list of nodes in time order. A history's nodes are its items. A counter's
are its events of the last `delay` seconds, which a row must not see yet; older ones are folded into
the record's decayed sums. So a read changes nothing, and the order in which events come does not
change what is read.

Nothing here checks a bound: `State` makes room first.
"""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.events import index
from clickforest.pipeline.events.keys import owner_of
from clickforest.pipeline.features.counter import NO_STATE
from clickforest.runtime.jit import as_int, inlined

NONE = -1
HEAD, TAIL, NEWEST, FIRST, LAST, SUMS = range(6)
"""A record's columns. FIRST and LAST are times of folded events; SUMS are [amounts, spans]."""
LENGTH = FIRST
"""A history's number of nodes."""
NEXT, TIME, AMOUNTS = range(3)
"""A node's columns. A counter's amounts are the events' weight, and each weighted label."""
ITEM, TIE = AMOUNTS, AMOUNTS + 1
"""A history's are its item's number, and what orders the items of one moment."""
KEYS, NODES, FREE = range(3)
"""The numbers of records and of nodes in use, and the first of the freed nodes."""
DELAY, TICK, EXPIRY, QUIET = range(4)
MAX_LENGTH, SPANS, RATES = range(3)
"""A feature's rule: a history's length or 0, a counter's number of spans, and their decay rates."""


class Memory(NamedTuple):
    slots: np.ndarray
    records: np.ndarray
    nodes: np.ndarray
    used: np.ndarray
    timing: np.ndarray
    rules: np.ndarray


@inlined
def _record_for(memory: Memory, key: np.uint64) -> int:
    number = index.find_or_add(memory.slots, key, memory.used[KEYS])
    record = memory.records[number]
    if number == memory.used[KEYS]:
        memory.used[KEYS] += 1
        record[HEAD] = record[TAIL] = NONE
        record[NEWEST] = record[LAST] = -np.inf
    return number


@inlined
def _is_after(node: np.ndarray, time: float, tie: float) -> bool:
    return node[TIME] > time or (node[TIME] == time and node[TIE] > tie)


@inlined
def _node_before(nodes: np.ndarray, record: np.ndarray, time: float, tie: float) -> int:
    """The last one that is not after this place."""
    before, at = as_int(record[TAIL]), as_int(record[HEAD])
    if before == NONE or not _is_after(nodes[before], time, tie):
        return before
    before = NONE
    while not _is_after(nodes[at], time, tie):
        before, at = at, as_int(nodes[at, NEXT])
    return before


@inlined
def _insert(memory: Memory, record: np.ndarray, before: int, time: float) -> int:
    nodes, used = memory.nodes, memory.used
    new = used[FREE]
    if new == NONE:
        new = used[NODES]
        used[NODES] += 1
    else:
        used[FREE] = nodes[new, NEXT]
    if before == NONE:
        nodes[new, NEXT], record[HEAD] = record[HEAD], new
    else:
        nodes[new, NEXT], nodes[before, NEXT] = nodes[before, NEXT], new
    if nodes[new, NEXT] == NONE:
        record[TAIL] = new
    nodes[new, TIME] = time
    for column in range(AMOUNTS, nodes.shape[1]):
        nodes[new, column] = 0
    return new


@inlined
def _drop_head(memory: Memory, record: np.ndarray) -> None:
    head = as_int(record[HEAD])
    record[HEAD] = memory.nodes[head, NEXT]
    if record[HEAD] == NONE:
        record[TAIL] = NONE
    memory.nodes[head, NEXT], memory.used[FREE] = memory.used[FREE], head


@inlined
def _fold(
    record: np.ndarray, time: float, amounts: np.ndarray, rule: np.ndarray, expiry: float
) -> None:
    """Adds to the decayed sums, which stand as of LAST. An expired key starts anew."""
    gap, spans = time - record[LAST], as_int(rule[SPANS])
    if gap < -expiry:
        return
    if gap > expiry:
        record[FIRST] = time
    for span in range(spans):
        decay = np.exp(-abs(gap) * rule[RATES + span]) if gap <= expiry else 0.0
        kept, taken = (decay, 1.0) if gap > 0 else (1.0, decay)
        for i in range(len(amounts)):
            at = SUMS + i * spans + span
            record[at] = kept * record[at] + taken * amounts[i]
    record[FIRST], record[LAST] = min(record[FIRST], time), max(record[LAST], time)


@inlined
def _count(memory: Memory, key: np.uint64, time: float, amounts: np.ndarray) -> None:
    """Adds an event to a counter. Its time is rounded up to a tick, to bound a hot key's nodes."""
    record = memory.records[_record_for(memory, key)]
    nodes, rule = memory.nodes, memory.rules[owner_of(key)]
    delay, tick, expiry = memory.timing[DELAY], memory.timing[TICK], memory.timing[EXPIRY]
    record[NEWEST] = max(record[NEWEST], time)
    settled = record[NEWEST] - delay
    while record[HEAD] != NONE and nodes[as_int(record[HEAD]), TIME] < settled:
        head = nodes[as_int(record[HEAD])]
        _fold(record, head[TIME], head[AMOUNTS:], rule, expiry)
        _drop_head(memory, record)
    time = np.ceil(time / tick) * tick if tick else time
    if time < settled:
        _fold(record, time, amounts, rule, expiry)
        return
    before = _node_before(nodes, record, time, np.inf)
    shares_a_node = before != NONE and nodes[before, TIME] == time
    node = nodes[before if shares_a_node else _insert(memory, record, before, time)]
    for i in range(len(amounts)):
        node[AMOUNTS + i] += amounts[i]


@inlined
def read_counter(
    memory: Memory, key: np.uint64, time: float, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Writes the sums as of `time`, the age and the time since the last event; zeros if there
    are none. `scratch` is as wide as a record.

    If the sums hold events from the row's own time on, it writes that there is no state.
    """
    for i in range(len(out)):
        out[i] = 0
    number = index.find(memory.slots, key)
    if number == index.ABSENT:
        return
    nodes, rule, expiry = memory.nodes, memory.rules[owner_of(key)], memory.timing[EXPIRY]
    for i in range(len(scratch)):
        scratch[i] = memory.records[number, i]
    if scratch[LAST] >= time:
        out[-1] = NO_STATE
        return
    at = as_int(scratch[HEAD])
    while at != NONE and nodes[at, TIME] < time - memory.timing[DELAY]:
        _fold(scratch, nodes[at, TIME], nodes[at, AMOUNTS:], rule, expiry)
        at = as_int(nodes[at, NEXT])
    idle, spans, amounts = time - scratch[LAST], as_int(rule[SPANS]), nodes.shape[1] - AMOUNTS
    if idle <= expiry:
        for span in range(spans):
            decay = np.exp(-idle * rule[RATES + span])
            for i in range(amounts):
                out[i * spans + span] = decay * scratch[SUMS + i * spans + span]
        out[amounts * spans], out[amounts * spans + 1] = time - scratch[FIRST], idle


@inlined
def _nodes_before(nodes: np.ndarray, record: np.ndarray, time: float) -> int:
    at, found = as_int(record[HEAD]), 0
    while at != NONE and nodes[at, TIME] < time:
        at, found = as_int(nodes[at, NEXT]), found + 1
    return found


@inlined
def _remember(memory: Memory, key: np.uint64, time: float, item: int, tie: float) -> None:
    """Adds an event to a history. Now and then, the items that no later row needs are dropped."""
    record = memory.records[_record_for(memory, key)]
    before, wanted = (
        _node_before(memory.nodes, record, time, tie),
        memory.rules[owner_of(key), MAX_LENGTH],
    )
    node = memory.nodes[_insert(memory, record, before, time)]
    node[ITEM], node[TIE] = item, tie
    record[NEWEST], record[LENGTH] = max(record[NEWEST], time), record[LENGTH] + 1
    if record[LENGTH] > wanted and record[LENGTH] % 8 == 0:
        settled = _nodes_before(memory.nodes, record, record[NEWEST] - memory.timing[DELAY])
        for _ in range(settled - as_int(wanted)):
            _drop_head(memory, record)
            record[LENGTH] -= 1


@inlined
def read_history(memory: Memory, key: np.uint64, time: float, out: np.ndarray) -> int:
    """Writes the numbers of the latest items, oldest first, and gives how many there are."""
    number, nodes = index.find(memory.slots, key), memory.nodes
    if number == index.ABSENT:
        return 0
    record = memory.records[number]
    known = _nodes_before(nodes, record, time - memory.timing[DELAY])
    at, found = as_int(record[HEAD]), 0
    for left in range(known, 0, -1):
        is_recent = time - nodes[at, TIME] <= memory.timing[EXPIRY]
        if is_recent and left <= memory.rules[owner_of(key), MAX_LENGTH]:
            out[found] = nodes[at, ITEM]
            found += 1
        at = as_int(nodes[at, NEXT])
    return found


@inlined
def add(memory: Memory, key: np.uint64, time: float, amounts: np.ndarray) -> None:
    """One event, for a counter or a history. A history takes its item in place of the amounts."""
    if key == 0:
        return
    if memory.rules[owner_of(key), MAX_LENGTH] == 0:
        _count(memory, key, time, amounts)
    elif amounts[0] != NONE:
        _remember(memory, key, time, as_int(amounts[0]), amounts[1])
