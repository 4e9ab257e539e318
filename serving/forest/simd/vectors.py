"""A vector of WIDTH float32 for compiled code, as portable LLVM IR.

A table row is a few dozen numbers, and over so few a Numba loop spends its time setting itself up.
Written with vectors, a sum also has one order wherever it is used, so equal rows get equal bits.
Positions count from the start of an array's memory, whatever its shape.
"""

from operator import add, mul, sub, truediv

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from clickforest.runtime.jit import LlvmArray, call, inlined, intrinsic

WIDTH = 32

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, WIDTH)


class Vector(types.Type):
    """Its type in Numba."""


_VECTOR = Vector("vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def pointer(builder: ir.IRBuilder, array: LlvmArray, at: ir.Value, kind: ir.Type) -> ir.Value:
    """To an array's item, as the start of items of another type."""
    return builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())


def repeated(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, lanes)(None))


def load_some(
    builder: ir.IRBuilder, array: LlvmArray, at: ir.Value, count: ir.Value, lanes: int
) -> ir.Value:
    """`count` floats of an array, or `lanes` if that is fewer, and zeros after them."""
    floats, numbers = ir.VectorType(_FLOAT, lanes), ir.VectorType(_INT, lanes)(list(range(lanes)))
    mask = builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(count, _INT), lanes))
    source = pointer(builder, array, at, floats)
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


@intrinsic(_VECTOR, None, types.int64, types.int64)
def load(builder: ir.IRBuilder, array: LlvmArray, at: ir.Value, count: ir.Value) -> ir.Value:
    """Up to WIDTH of the `count` numbers from `at` on, and zeros after them."""
    return load_some(builder, array, at, count, WIDTH)


@intrinsic(_VECTOR, None, types.int64)
def load_all(builder: ir.IRBuilder, array: LlvmArray, at: ir.Value) -> ir.Value:
    return builder.load(pointer(builder, array, at, _FLOATS), align=4)


@intrinsic(types.void, None, types.int64, _VECTOR)
def store(builder: ir.IRBuilder, array: LlvmArray, at: ir.Value, vector: ir.Value) -> None:
    """Writes all WIDTH numbers, since many processors are slow to write only some."""
    builder.store(vector, pointer(builder, array, at, _FLOATS), align=4)


@intrinsic(_VECTOR, types.float32)
def splat(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """The number in every lane."""
    return repeated(builder, number, WIDTH)


@intrinsic(types.float32, _VECTOR)
def total(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    """The sum of a vector's numbers, by halves."""
    while sums.type.count > 1:
        half = sums.type.count // 2
        picks = (ir.VectorType(_INT, half)(list(range(i, i + half))) for i in (0, half))
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, pick) for pick in picks))
    return builder.extract_element(sums, _INT(0))


@intrinsic(_VECTOR, _VECTOR, _VECTOR, _VECTOR)
def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, in one instruction where there is one."""
    return call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, a, b, c)


@intrinsic(_VECTOR, _VECTOR)
def sqrt(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return call(builder, f"llvm.sqrt.v{WIDTH}f32", _FLOATS, vector)


@intrinsic(_VECTOR, _VECTOR)
def relu(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", vector, _FLOATS(None)), vector, _FLOATS(None))


_OPERATORS = {add: "fadd", sub: "fsub", mul: "fmul", truediv: "fdiv"}
for _operator, _name in _OPERATORS.items():
    type_callable(_operator)(lambda _: lambda a, b: _VECTOR if a == b == _VECTOR else None)
    lower_builtin(_operator, Vector, Vector)(
        lambda _, builder, __, args, name=_name: getattr(builder, name)(*args)
    )


@inlined
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int, size: int) -> np.float32:
    sums = splat(0)
    for k in range(0, size, WIDTH):
        sums = multiply_add(load(a, i + k, size - k), load(b, j + k, size - k), sums)
    return total(sums)
