"""Arrow arrays as NumPy buffers and as distinct values, and back."""

import numpy as np
import pyarrow as pa


def as_type(array: pa.Array, kind: pa.DataType, safe: bool = True) -> pa.Array:
    """Arrow's own cast takes microseconds to see that it has nothing to do."""
    return array if array.type == kind else array.cast(kind, safe)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of a string array; a null reads as the empty string.

    Both are read-only, since Numba compiles once per mutability.
    """
    if not len(strings):
        return np.frombuffer(b"", np.uint8), np.frombuffer(bytes(8), np.int64)
    strings = as_type(strings, pa.large_string())
    offsets, data = (memoryview(buffer or b"").toreadonly() for buffer in strings.buffers()[1:])
    bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    if strings.null_count and np.diff(bounds)[np.array(strings.is_null())].any():
        return buffers(strings.fill_null(""))  # Arrow lets a null keep its bytes
    return np.frombuffer(data, np.uint8), bounds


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


def gather_spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The positions start, start + 1, ... of each span, one span after another."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """The array itself if it is that long, or else a copy with zeros to spare after it."""
    if length <= len(array):
        return array
    longer = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def as_lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix).ravel(), matrix.shape[1])


def as_matrix(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return one_array(lists).flatten().to_numpy().reshape(-1, lists.type.list_size)


def as_stream(table: pa.Table | pa.RecordBatch) -> bytes:
    """What `pa.ipc.open_stream` reads."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write(table)
    return sink.getvalue().to_pybytes()


def raw_columns(table: pa.Table) -> dict[str, pa.Array]:
    return {name: one_array(table[name]) for name in table.column_names}
