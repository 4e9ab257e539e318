"""The tree kernel's instructions that Numba lacks, as portable LLVM IR."""

import functools
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from clickforest.runtime.jit import LlvmArray, call, intrinsic
from clickforest.serving.forest.simd.vectors import load_some, pointer, repeated

LANES = 64
TILE = 16
STACK_WORDS = 2048

_SHORT, _INT, _FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _reader(kind: types.Type, item: ir.Type) -> Callable[..., int]:
    """`read(array, i)` is `array.ravel().view(kind)[i]`, without a view to build and count."""

    @intrinsic(kind, None, types.uint64)
    def read(builder: ir.IRBuilder, array: LlvmArray, index: ir.Value) -> ir.Value:
        return builder.load(builder.gep(pointer(builder, array, _INT(0), item), [index]))

    return read


uint64_at = _reader(types.uint64, ir.IntType(64))
float64_at = _reader(types.float64, ir.DoubleType())


@intrinsic(types.CPointer(types.uint64))
def stack_words(builder: ir.IRBuilder) -> ir.Value:
    """A pointer to STACK_WORDS uint64 that live until the calling function returns."""
    return cgutils.alloca_once(builder, ir.IntType(64), size=STACK_WORDS)


@intrinsic(types.boolean, None, types.int64, types.int64, None)
def transpose_tile(
    builder: ir.IRBuilder, x: LlvmArray, top: ir.Value, left: ir.Value, cells: LlvmArray
) -> ir.Value:
    """Copy TILE rows and columns of `x` to `cells[column, row]`, and say whether one is NaN.

    Past its ends, `x` reads as its last row and as columns of zeros.
    """
    height, width = cgutils.unpack_tuple(builder, x.shape)
    long = top.type
    last, lines = builder.sub(height, long(1)), []
    for i in range(TILE):
        line = builder.add(top, long(i))
        line = builder.select(builder.icmp_signed("<", line, last), line, last)
        at = builder.add(builder.mul(line, width), left)
        lines.append(load_some(builder, x, at, builder.sub(width, left), TILE))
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
    for i, line in enumerate(lines):
        at = builder.add(corner, long(i * LANES))
        builder.store(line, pointer(builder, cells, at, line.type), align=4)
    return cgutils.is_not_null(builder, any_nan)


@intrinsic(types.void, None, None, None, None, None)
def replay_splits(
    builder: ir.IRBuilder,
    tables: LlvmArray,
    firsts: ir.Value,
    counts: ir.Value,
    cells: LlvmArray,
    leaves: LlvmArray,
) -> None:
    """Find the uint16 `leaves[tree, row]` of LANES rows, given float32 `cells[column, row]`.

    For each of the trees that the tuples `firsts` and `counts` describe:

        leaves[:] = 0
        for new in range(1, count):
            column, old, threshold = record first + new of tables
            leaves[(leaves == old) & (cells[column] > threshold)] = new

    As Numba loops, `leaves` would pass through memory at each split. Here it is one generic
    vector, which LLVM cuts into registers of whatever width the processor has.
    """
    shorts, floats = ir.VectorType(_SHORT, LANES), ir.VectorType(_FLOAT, LANES)
    record = ir.LiteralStructType([_SHORT, _SHORT, _FLOAT])
    records = pointer(builder, tables, _INT(0), record)
    columns = pointer(builder, cells, _INT(0), floats)
    starts, sizes = (cgutils.unpack_tuple(builder, each) for each in (firsts, counts))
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
    target = pointer(builder, leaves, _INT(0), shorts)
    for tree, state in enumerate(states):
        builder.store(builder.load(state), builder.gep(target, [_INT(tree)]), align=2)
