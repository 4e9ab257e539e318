"""Reads ranges of many local files in one call that lets other threads run.

Python's files give up and take back the interpreter's lock six times for each range, so threads
that read blocks with them mostly wait for each other.
"""

import os
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types

from clickforest.runtime import jit

_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_INT, _LONG = ir.IntType(32), ir.IntType(64)


@jit.intrinsic(types.int64, None, types.int64, None)
def _read_into(
    builder: ir.IRBuilder, path: jit.LlvmArray, offset: ir.Value, target: jit.LlvmArray
) -> ir.Value:
    """Gives the number of bytes, or -1. `path` ends at a zero byte."""
    file = jit.call(builder, "open", _INT, path.data, _INT(_FLAGS))
    size = jit.call(builder, "pread", _LONG, file, target.data, target.nitems, offset)
    jit.call(builder, "close", _INT, file)  # like `pread`, it only fails if `open` did
    return size


@jit.routine
def _read_all(paths: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, data: np.ndarray) -> bool:
    path = done = 0
    for i in range(len(sizes)):
        if _read_into(paths[path:], offsets[i], data[done : done + sizes[i]]) != sizes[i]:
            return False
        done += sizes[i]
        while paths[path]:
            path += 1
        path += 1
    return True


def read(paths: Sequence[str], offsets: Sequence[int], sizes: Sequence[int]) -> np.ndarray | None:
    """The ranges' bytes, one after another, or None unless all could be read whole."""
    names = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8)
    data = np.empty(sum(sizes), np.uint8)
    return data if _read_all(names, np.array(offsets), np.array(sizes), data) else None
