"""What the tree kernel needs and Numba cannot say, as portable LLVM IR."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from clickforest.runtime.jit import call
from clickforest.serving.forest.simd.vectors import load_some, pointer, repeated

LANES = 64
TILE = 16
STACK_WORDS = 2048

_SHORT, _INT, _FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _reader(kind: Any) -> Any:
    """`read(array, i)` is `array.ravel().view(kind)[i]`, without a view to build and count."""

    @intrinsic
    def read(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            items = pointer(context, builder, array, args[0], context.get_data_type(kind))
            return builder.load(builder.gep(items, [args[1]]))

        return kind(array, types.uint64), emit

    return read


uint16_at, uint64_at, float64_at = map(_reader, (types.uint16, types.uint64, types.float64))


@intrinsic
def stack_words(_: Any) -> Any:
    """A pointer to STACK_WORDS uint64 that live until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size=STACK_WORDS)

    return types.CPointer(types.uint64)(), emit


@intrinsic
def turn_tile(_: Any, x: Any, row: Any, column: Any, cells: Any) -> Any:
    """Copy TILE rows and columns of `x` to `cells[column, row]`, and say whether one is NaN.

    Past its ends, `x` reads as its last row and as columns of zeros.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        matrix, (top, left) = context.make_array(x)(context, builder, args[0]), args[1:3]
        (height, width), long = cgutils.unpack_tuple(builder, matrix.shape), top.type
        last, lines = builder.sub(height, long(1)), []
        for i in range(TILE):
            line = builder.add(top, long(i))
            line = builder.select(builder.icmp_signed("<", line, last), line, last)
            at = builder.add(builder.mul(line, width), left)
            lines.append(load_some(builder, matrix, at, builder.sub(width, left), TILE))
        half = TILE // 2
        nans = map(builder.fcmp_unordered, ["uno"] * half, lines, lines[half:])
        any_nan = builder.bitcast(functools.reduce(builder.or_, nans), ir.IntType(TILE))
        zips = [
            ir.VectorType(_INT, TILE)([first + i // 2 + i % 2 * TILE for i in range(TILE)])
            for first in (0, half)
        ]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in zips]
        corner = builder.add(builder.mul(left, long(LANES)), top)
        target = builder.gep(pointer(context, builder, cells, args[3], _FLOAT), [corner])
        for i, line in enumerate(lines):
            place = builder.gep(target, [long(i * LANES)])
            builder.store(line, builder.bitcast(place, line.type.as_pointer()), align=4)
        return cgutils.is_not_null(builder, any_nan)

    return types.boolean(x, types.int64, types.int64, cells), emit


@intrinsic
def replay_splits(_: Any, tables: Any, firsts: Any, counts: Any, cells: Any, leaves: Any) -> Any:
    """Find the uint16 `leaves[tree, row]` of LANES rows, given float32 `cells[column, row]`.

    For each of the trees that the tuples `firsts` and `counts` describe:

        leaves[:] = 0
        for new in range(1, count):
            column, old, threshold = record first + new of tables
            leaves[(leaves == old) & (cells[column] > threshold)] = new

    As Numba loops, `leaves` would pass through memory at each split. Here it is one generic
    vector, which LLVM cuts into registers of whatever width the processor has.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shorts, floats = ir.VectorType(_SHORT, LANES), ir.VectorType(_FLOAT, LANES)
        record = ir.LiteralStructType([_SHORT, _SHORT, _FLOAT])
        records = pointer(context, builder, tables, args[0], record)
        columns = pointer(context, builder, cells, args[3], floats)
        starts, sizes = (cgutils.unpack_tuple(builder, each) for each in args[1:3])
        states = [cgutils.alloca_once_value(builder, shorts(None)) for _ in starts]
        most = functools.reduce(lambda a, b: call(builder, "llvm.umax.i64", a.type, a, b), sizes)
        with cgutils.for_range(builder, most, start=most.type(1)) as loop:
            for start, size, state in zip(starts, sizes, states, strict=True):
                # A smaller tree repeats its last split, which moves no row.
                last = builder.sub(size, size.type(1))
                new = call(builder, "llvm.umin.i64", last.type, loop.index, last)
                split = builder.load(builder.gep(records, [builder.add(start, new)]))
                column, old, threshold = (builder.extract_value(split, i) for i in range(3))
                values = builder.load(builder.gep(columns, [builder.zext(column, _INT)]), align=4)
                now = builder.load(state)
                moves = builder.and_(
                    builder.icmp_unsigned("==", now, repeated(builder, old, LANES)),
                    builder.fcmp_ordered(">", values, repeated(builder, threshold, LANES)),
                )
                new = repeated(builder, builder.trunc(new, _SHORT), LANES)
                builder.store(builder.select(moves, new, now), state)
        target = pointer(context, builder, leaves, args[4], shorts)
        for tree, state in enumerate(states):
            builder.store(builder.load(state), builder.gep(target, [_INT(tree)]), align=2)

    return types.void(tables, firsts, counts, cells, leaves), emit
