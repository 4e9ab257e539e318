"""What the tree kernel needs and Numba cannot say, as portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
STACK_WORDS = 2048

_SHORT, _INT = ir.IntType(16), ir.IntType(32)


def _items(context: Any, builder: Any, kind: Any, array: Any, item: Any) -> Any:
    """A pointer to an array's memory, as items of another type."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(data, item.as_pointer())


def _reader(kind: Any) -> Any:
    """`read(array, i)` is `array.ravel().view(kind)[i]`, without a view to build and count."""

    @intrinsic
    def read(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            items = _items(context, builder, array, args[0], context.get_data_type(kind))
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
def replay_splits(_: Any, tables: Any, first: Any, count: Any, cells: Any, leaves: Any) -> Any:
    """Find the uint16 `leaves` of LANES rows in one tree, given float32 `cells[column, row]`.

        leaves[:] = 0
        for new in range(1, count):
            column, old, threshold = record first + new of tables
            leaves[(leaves == old) & (cells[column] > threshold)] = new

    As Numba loops, `leaves` would pass through memory at each split. Here it is one generic
    vector, which LLVM cuts into registers of whatever width the processor has.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def spread(scalar: Any) -> Any:
            one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT(0))
            return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))

        shorts, floats = ir.VectorType(_SHORT, LANES), ir.VectorType(ir.FloatType(), LANES)
        record = ir.LiteralStructType([_SHORT, _SHORT, ir.FloatType()])
        records = builder.gep(_items(context, builder, tables, args[0], record), [args[1]])
        columns = _items(context, builder, cells, args[3], floats)
        state = cgutils.alloca_once_value(builder, shorts(None))
        with cgutils.for_range(builder, args[2], start=args[2].type(1)) as loop:
            split = builder.load(builder.gep(records, [loop.index]))
            column, old, threshold = (builder.extract_value(split, i) for i in range(3))
            values = builder.load(builder.gep(columns, [builder.zext(column, _INT)]), align=4)
            now = builder.load(state)
            moves = builder.and_(
                builder.icmp_unsigned("==", now, spread(old)),
                builder.fcmp_ordered(">", values, spread(threshold)),
            )
            new = spread(builder.trunc(loop.index, _SHORT))
            builder.store(builder.select(moves, new, now), state)
        target = _items(context, builder, leaves, args[4], shorts)
        builder.store(builder.load(state), target, align=2)

    return types.void(tables, types.uint64, types.uint64, cells, leaves), emit
