"""A vector of WIDTH float32 for compiled code, as portable LLVM IR.

A table row is a few dozen numbers, and over so few a Numba loop spends its time setting itself up.
Written with vectors, a sum also has one order wherever it is used, so equal rows get equal bits.
Positions count from the start of an array's memory, whatever its shape.
"""

from operator import add, mul, sub, truediv
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from clickforest.runtime.jit import call, inlined

WIDTH = 32

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, WIDTH)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def pointer(context: Any, builder: Any, kind: Any, array: Any, item: Any) -> Any:
    """To an array's memory, as items of another type."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(data, item.as_pointer())


def repeated(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, lanes)(None))


def load_some(builder: Any, array: Any, at: Any, count: Any, lanes: int) -> Any:
    """`count` floats of an array, or `lanes` if that is fewer, and zeros after them."""
    floats, numbers = ir.VectorType(_FLOAT, lanes), ir.VectorType(_INT, lanes)(list(range(lanes)))
    mask = builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(count, _INT), lanes))
    source = builder.bitcast(builder.gep(array.data, [at]), floats.as_pointer())
    inside = builder.icmp_signed("<=", at, builder.sub(array.nitems, at.type(lanes)))
    found = cgutils.alloca_once_value(builder, floats(None))
    # Many processors have no masked load, and take a branch for each lane.
    with builder.if_else(inside, likely=True) as (whole, at_the_end):
        with whole:
            builder.store(builder.select(mask, builder.load(source, align=4), floats(None)), found)
        with at_the_end:
            name = f"llvm.masked.load.v{lanes}f32.p0"
            builder.store(call(builder, name, floats, source, _INT(4), mask, floats(None)), found)
    return builder.load(found)


@intrinsic
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to WIDTH of the `count` numbers from `at` on, and zeros after them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        return load_some(builder, source, args[1], args[2], WIDTH)

    return _VECTOR(array, types.int64, types.int64), emit


@intrinsic
def load_all(_: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = builder.gep(pointer(context, builder, array, args[0], _FLOAT), [args[1]])
        return builder.load(builder.bitcast(source, _FLOATS.as_pointer()), align=4)

    return _VECTOR(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Writes all WIDTH numbers, since many processors are slow to write only some."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = builder.gep(pointer(context, builder, array, args[0], _FLOAT), [args[1]])
        builder.store(args[2], builder.bitcast(target, _FLOATS.as_pointer()), align=4)

    return types.void(array, types.int64, _VECTOR), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _VECTOR(types.float32), lambda _, builder, __, args: repeated(builder, args[0], WIDTH)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of its numbers, by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while half := sums.type.count // 2:
            picks = (ir.VectorType(_INT, half)(list(range(i, i + half))) for i in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, pick) for pick in picks))
        return builder.extract_element(sums, _INT(0))

    return types.float32(_VECTOR), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where there is one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, *args)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{WIDTH}f32"
    return _VECTOR(_VECTOR), lambda _, builder, __, args: call(builder, name, _FLOATS, *args)


_OPERATORS = {add: "fadd", sub: "fsub", mul: "fmul", truediv: "fdiv"}
for _operator, _name in _OPERATORS.items():
    type_callable(_operator)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(_operator, _Vector, _Vector)(
        lambda _, builder, __, args, name=_name: getattr(builder, name)(*args)
    )


@inlined
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int, size: int) -> np.float32:
    sums = spread(0)
    for k in range(0, size, WIDTH):
        sums = multiply_add(load(a, i + k, size - k), load(b, j + k, size - k), sums)
    return total(sums)
