"""The 64-bit key of a row's ids, for a counter, a history or a side table.

Its top bits number the owner, so that one range of keys holds one feature's. It is 0 if any of
the ids is blank. Keys are stored in versions, so none of this can change.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clickforest.pipeline.values.arrays import buffers, distinct
from clickforest.pipeline.values.tokens import HASH_FACTOR, fingerprints
from clickforest.runtime.jit import as_int, frozen, inlined, routine

OWNER_BITS = 8
MOST_OWNERS = (1 << OWNER_BITS) - 1
HASH_BITS = 64 - OWNER_BITS
START = np.uint64(1)


@inlined
def with_id(state: np.uint64, token_hash: np.uint64) -> np.uint64:
    """Folds the next id's `fingerprint` in. A blank id, whose fingerprint is 0, leaves 0."""
    if state == 0 or token_hash == 0:
        return np.uint64(0)
    for _ in range(2):
        state = (state + token_hash) * np.uint64(HASH_FACTOR)
        state ^= state >> np.uint64(32)
    return state


@inlined
def finished(state: np.uint64, owner: int) -> np.uint64:
    if state == 0:
        return np.uint64(0)
    return np.uint64(owner + 1) << np.uint64(HASH_BITS) | state >> np.uint64(OWNER_BITS)


@inlined
def owner_of(key: np.uint64) -> int:
    return as_int(key >> np.uint64(HASH_BITS)) - 1


def key_range(owner: int, part: int, parts: int) -> tuple[int, int]:
    """The first and the last key of one of so many even parts of an owner's keys."""
    first, size = (owner + 1) << HASH_BITS, _part_size(parts)
    return first + part * size, first + min((part + 1) * size, 1 << HASH_BITS) - 1


def part_of(keys: np.ndarray, parts: int) -> np.ndarray:
    return ((keys & np.uint64((1 << HASH_BITS) - 1)) // np.uint64(_part_size(parts))).astype(int)


def _part_size(parts: int) -> int:
    return -(-(1 << HASH_BITS) // parts)


def token_hashes(ids: pa.Array) -> np.ndarray:
    """Of clean ids."""
    values, index = distinct(ids)
    return fingerprints(*buffers(values))[index]


@routine
def _combine(hashes: np.ndarray, owner: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        state = START
        for column in range(len(hashes)):
            state = with_id(state, hashes[column, row])
        out[row] = finished(state, owner)


def combined(hashes: Sequence[np.ndarray], owner: int) -> np.ndarray:
    """Each row's key, from each column's `token_hashes`."""
    out = np.empty(len(hashes[0]), np.uint64)
    _combine(frozen(np.array(hashes)), owner, out)
    return out
