"""The two things that the tree kernel needs and Numba cannot say, as portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64

_INT = ir.IntType(32)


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


uint16_at, float32_at, float64_at = map(_reader, (types.uint16, types.float32, types.float64))


@intrinsic
def replay_splits(_: Any, tables: Any, first: Any, count: Any, cells: Any, leaves: Any) -> Any:
    """Find the leaf of LANES rows in one tree, given float32 `cells[column, row]`.

        leaves[:] = 0
        for new in range(1, count):
            threshold, column, old = record first + new of tables
            leaves[(leaves == old) & (cells[column] > threshold)] = new

    As Numba loops, `leaves` would pass through memory at each split. Here it is one generic
    vector, which LLVM cuts into registers of whatever width the processor has.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def spread(scalar: Any) -> Any:
            one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT(0))
            return builder.shuffle_vector(one, one, ints(None))

        ints, floats = ir.VectorType(_INT, LANES), ir.VectorType(ir.FloatType(), LANES)
        record = ir.LiteralStructType([ir.FloatType(), ir.IntType(16), ir.IntType(16)])
        records = builder.gep(_items(context, builder, tables, args[0], record), [args[1]])
        columns = _items(context, builder, cells, args[3], floats)
        state = cgutils.alloca_once_value(builder, ints(None))
        with cgutils.for_range(builder, args[2], start=args[2].type(1)) as loop:
            split = builder.load(builder.gep(records, [loop.index]))
            threshold, column, old = (builder.extract_value(split, i) for i in range(3))
            values = builder.load(builder.gep(columns, [builder.zext(column, _INT)]), align=4)
            now = builder.load(state)
            moves = builder.and_(
                builder.icmp_unsigned("==", now, spread(builder.zext(old, _INT))),
                builder.fcmp_ordered(">", values, spread(threshold)),
            )
            new = spread(builder.trunc(loop.index, _INT))
            builder.store(builder.select(moves, new, now), state)
        builder.store(builder.load(state), _items(context, builder, leaves, args[4], ints), align=4)

    return types.void(tables, types.uint64, types.uint64, cells, leaves), emit
