"""How compiled code is declared, and how it sees Arrow's strings."""

from typing import Any

import numba
import numpy as np
import pyarrow as pa

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# For routines that allocate nothing. Counting references to their array arguments would cost
# more than their work.
routine = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
# In compiled code `int` keeps its argument's type, and uint64 + int64 would give a float.
as_int: Any = np.int64


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles once per mutability, and mapped files are read-only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of a string array; a null reads as the empty string."""
    strings = strings.cast(pa.large_string())
    if strings.null_count:
        strings = strings.fill_null("")
    _, offsets, data = strings.buffers()
    if not len(strings):
        return frozen(np.zeros(0, np.uint8)), frozen(np.zeros(1, np.int64))
    bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    return frozen(np.frombuffer(data or b"", np.uint8)), frozen(bounds)


def from_buffers(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data)
    )


def distinct(column: pa.Array) -> tuple[pa.Array, np.ndarray | slice]:
    """The values to work on, and the index that spreads their results back over the rows."""
    if not pa.types.is_dictionary(column.type):
        return column, slice(None)
    values, index = column.dictionary, column.indices
    if index.null_count:
        index = index.cast(pa.int32()).fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return values, index.to_numpy()
