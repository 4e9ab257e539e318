"""The keys that are counted: hashes of one id of a row, or of a few of them together."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import SchemaLayout
from clickforest.pipeline.values.tokens import HASH_FACTOR
from clickforest.runtime.jit import compiled, frozen, inlined, routine

MOST_SOURCES = 3
"""In one combination."""
Combination = tuple[int, ...]
"""The numbers of its sources. A single source is a combination too."""

_NEWEST_EVENTS = ("last", "last but one")


class SourceKind(IntEnum):
    """What a source takes from its field. Values from EVENT on count back from the newest."""

    ID = 0
    WHOLE_LIST = 1
    EVENT = 2


class Source(NamedTuple):
    """Something that gives each row one id."""

    name: str
    kind: int
    slot: int
    first: int
    """Ids are counted from here, since a warm start moves blocks but keeps the order in each."""
    is_bucket: bool = False
    """Whether it stands for a number that the trees see anyway."""


def sources_of(schema: SchemaLayout) -> list[Source]:
    """Single fields, each history's newest events, and each set or text as a whole."""
    sources, whole_lists = [], set()
    histories = {name for names in schema.timelines for name in names}
    for name, field in schema.fields.items():
        feature, first = field.feature, schema.block(name).first
        if not feature.is_counted:
            continue
        if not field.many:
            sources.append(Source(name, SourceKind.ID, field.slot, first, feature.holds_numbers))
        elif name in histories:
            for age, title in enumerate(_NEWEST_EVENTS):
                sources.append(Source(f"{name}.{title}", SourceKind.EVENT + age, field.slot, first))
        elif feature.name not in whole_lists:
            whole_lists.add(feature.name)
            sources.append(Source(feature.name, SourceKind.WHOLE_LIST, field.slot, first))
    return sources


def as_array(sources: Sequence[Source]) -> np.ndarray:
    """As `read_ids` takes them."""
    return frozen(np.array([(s.kind, s.slot, s.first) for s in sources], np.int64).reshape(-1, 3))


@inlined
def mix(state: np.uint64, part: int) -> np.uint64:
    """Folds one more id into a hash. Keys are stored in models, so this cannot change."""
    state = (state + np.uint64(part) + np.uint64(1)) * np.uint64(HASH_FACTOR)
    return state ^ state >> np.uint64(32)


@inlined
def key_of(state: np.uint64) -> np.uint32:
    """It is never 0, which marks a free slot."""
    return np.uint32(state * np.uint64(HASH_FACTOR) >> np.uint64(32) | np.uint64(1))


@inlined
def read_ids(sources: np.ndarray, rows: Encoded, row: int, out: np.ndarray) -> None:
    """Each source's id for one row, as uint32."""
    for i in range(len(sources)):
        kind, slot, first = sources[i, 0], sources[i, 1], sources[i, 2]
        if kind == SourceKind.ID:
            out[i] = (rows.ids[row, slot] - first) ^ rows.hashes[row, slot]
            continue
        start, end = rows.spans[row, slot, 0], rows.spans[row, slot, 1]
        if kind == SourceKind.WHOLE_LIST:
            total = np.uint64(0)
            for item in rows.items[start:end]:  # a sum, so that their order does not matter
                total += np.uint64(key_of(mix(np.uint64(0), item - first)))
            out[i] = total
        else:
            at = end - 1 - (kind - SourceKind.EVENT)
            out[i] = rows.items[at] - first if at >= start else 0


@routine
def _read_all(sources: np.ndarray, rows: Encoded, out: np.ndarray) -> None:
    for row in range(len(out)):
        read_ids(sources, rows, row, out[row])


def ids_of(sources: Sequence[Source], rows: Encoded) -> np.ndarray:
    """uint32 [sources, rows]."""
    out = np.empty((len(rows.ids), len(sources)), np.uint32)
    _read_all(as_array(sources), rows.frozen(), out)
    return np.ascontiguousarray(out.T)


@compiled
def _keys(ids: np.ndarray, combination: np.ndarray) -> np.ndarray:
    states = np.zeros(ids.shape[1], np.uint64)
    for source in combination:
        for row in range(len(states)):
            states[row] = mix(states[row], ids[source, row])
    keys = np.empty(len(states), np.uint32)
    for row in range(len(states)):
        keys[row] = key_of(states[row])
    return keys


def keys_of(ids: np.ndarray, combination: Combination) -> np.ndarray:
    """uint32 [rows], from `ids_of`."""
    return _keys(ids, np.array(combination, np.int64))
