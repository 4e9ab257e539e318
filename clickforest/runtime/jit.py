"""Declares functions that Numba compiles, and prepares arrays for them.

Numba's private options and its compiler's context are used only here and in `kernel_cache`.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature

from clickforest.runtime.kernel_cache import KernelCache

CACHE_LINE = 64

_Decorator = Callable[[Callable[..., object]], Dispatcher]


def cached(signature: object = None, **options: object) -> _Decorator:
    """`numba.njit(signature, cache=True)`, with a cache that is never stale."""

    def declare(function: Callable[..., object]) -> Dispatcher:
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
# For those that allocate, and that only a routine calls.
allocating = numba.njit(_nrt=True)
# In compiled code `int` keeps its argument's type, and uint64 + int64 would give a float.
as_int: Any = np.int64


class LlvmArray(Protocol):
    """An array, as an intrinsic gets it."""

    data: ir.Value
    shape: ir.Value
    nitems: ir.Value


def intrinsic(result: types.Type, *parameters: types.Type | None) -> _Decorator:
    """Lets compiled code call `emit(builder, *arguments)`, which writes LLVM IR.

    Each argument is converted to its type in `parameters`, or keeps its own where that is None.
    """

    def declare(emit: Callable[..., ir.Value]) -> Dispatcher:
        def lower(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list
        ) -> ir.Value:
            arguments = list(values)
            for i, kind in enumerate(signature.args):
                if isinstance(kind, types.Array):
                    arguments[i] = context.make_array(kind)(context, builder, values[i])
            return emit(builder, *arguments)

        @functools.wraps(emit)
        def typed(_: object, *given: types.Type) -> tuple[Signature, object]:
            pairs = zip(parameters, given, strict=True)
            return result(*(own if kind is None else kind for kind, own in pairs)), lower

        return extending.intrinsic(typed)

    return declare


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Emits a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic(types.void, None, types.uint64)
def prefetch(builder: ir.IRBuilder, array: LlvmArray, index: ir.Value) -> None:
    """Starts to bring array[index] into the cache. Any index is safe."""
    place = builder.bitcast(builder.gep(array.data, [index]), cgutils.voidptr_t)
    to_read_and_keep = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *to_read_and_keep)


def entry_point(function: Dispatcher, *examples: object) -> Callable[..., Any]:
    """`function` without Numba's look at each argument's type, which must be its example's."""
    return function.compile(tuple(map(numba.typeof, examples)))


def bound(function: Dispatcher, *arguments: object, then: tuple = ()) -> Callable[..., float]:
    """An `entry_point` with its first arguments given. `then` has examples of the others."""
    return functools.partial(entry_point(function, *arguments, *then), *arguments)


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
