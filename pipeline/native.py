"""How compiled code is declared, and how it sees Arrow's strings."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from clickforest.pipeline.kernel_cache import KernelCache

CACHE_LINE = 64


def cached(signature: object = None, **options: object) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(signature, cache=True)`, with a cache that may be read-only."""

    def declare(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = KernelCache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return declare


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
compiled = cached(_nrt=True, **_OPTIONS)
# For routines that allocate nothing. Counting references to their array arguments would cost
# more than their work.
routine = cached(_nrt=False, **_OPTIONS)
# For small ones that only compiled code calls.
inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
# In compiled code `int` keeps its argument's type, and uint64 + int64 would give a float.
as_int: Any = np.int64


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring array[index] into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        place = builder.bitcast(place, cgutils.voidptr_t)
        to_read_and_keep = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *to_read_and_keep)

    return numba.void(array, numba.uint64), emit


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emits a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def bound(function: Any, *arguments: Any, then: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """`function` with its first arguments given, and without Numba's look at each one's type.

    Its other arguments must have the very types of those in `then`.
    """
    types = tuple(map(numba.typeof, arguments + then))
    return functools.partial(function.compile(types), *arguments)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles once per mutability, and mapped files are read-only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned(array: np.ndarray, spare_bytes: int) -> np.ndarray:
    """A read-only copy for wide loads: it starts on a cache line, and zeros follow it."""
    memory = np.zeros(CACHE_LINE + array.nbytes + spare_bytes, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % CACHE_LINE)
    copy[...] = array
    return frozen(copy)


def as_type(array: pa.Array, kind: pa.DataType, safe: bool = True) -> pa.Array:
    """Arrow's own cast takes microseconds to see that it has nothing to do."""
    return array if array.type == kind else array.cast(kind, safe)


def buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of a string array; a null reads as the empty string."""
    if not len(strings):
        return frozen(np.zeros(0, np.uint8)), frozen(np.zeros(1, np.int64))
    _, offsets, data = (strings := as_type(strings, pa.large_string())).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    if strings.null_count and np.diff(bounds)[np.array(strings.is_null())].any():
        return buffers(strings.fill_null(""))  # Arrow lets a null keep its bytes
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
