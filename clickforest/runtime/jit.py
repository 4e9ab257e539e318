"""Declares functions that Numba compiles, and prepares arrays for them."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from clickforest.runtime.kernel_cache import KernelCache

CACHE_LINE = 64


def cached(signature: object = None, **options: object) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(signature, cache=True)`, with a cache that is never stale."""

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
