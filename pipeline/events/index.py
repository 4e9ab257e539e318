"""A hash index from 64-bit keys to the numbers 0, 1, 2, ... in their order of arrival.

It is one uint64 array [a power of two, 2] of keys and numbers. The key 0 marks a free slot, and
stands for a blank id.
"""

import numpy as np

from clickforest.runtime.jit import as_int, inlined, prefetch, routine

ABSENT = -1


def with_room(keys: int) -> np.ndarray:
    return np.zeros((2 << max(keys, 1).bit_length(), 2), np.uint64)


def room(slots: np.ndarray) -> int:
    """The most keys that it should hold."""
    return len(slots) // 2


def of(keys: np.ndarray, more: int = 0) -> np.ndarray:
    """The index of distinct keys, with room for `more`."""
    slots = with_room(len(keys) + more)
    _insert_all(slots, keys)
    return slots


def keys_in(slots: np.ndarray) -> np.ndarray:
    """In the order of their numbers."""
    used = slots[slots[:, 0] != 0]
    keys = np.empty(len(used), np.uint64)
    keys[used[:, 1]] = used[:, 0]
    return keys


@inlined
def fetch_early(slots: np.ndarray, key: np.uint64) -> None:
    prefetch(slots, np.uint64(2) * (key & np.uint64(len(slots) - 1)))


@inlined
def _slot(slots: np.ndarray, key: np.uint64) -> np.uint64:
    mask = np.uint64(len(slots) - 1)
    at = key & mask
    while slots[at, 0] != 0 and slots[at, 0] != key:
        at = (at + np.uint64(1)) & mask
    return at


@inlined
def find(slots: np.ndarray, key: np.uint64) -> int:
    at = _slot(slots, key)
    return as_int(slots[at, 1]) if slots[at, 0] else ABSENT


@inlined
def find_or_add(slots: np.ndarray, key: np.uint64, next_number: int) -> int:
    at = _slot(slots, key)
    if slots[at, 0] == 0:
        slots[at, 0], slots[at, 1] = key, next_number
    return as_int(slots[at, 1])


@routine
def _insert_all(slots: np.ndarray, keys: np.ndarray) -> None:
    for number in range(len(keys)):
        find_or_add(slots, keys[number], number)
