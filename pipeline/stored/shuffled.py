"""Reads training rows straight to their places in a shuffled buffer, with one copy of each."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.stored.blocks import RawBlock
from clickforest.pipeline.stored.records import Examples, Records, joined
from clickforest.runtime import jit
from clickforest.runtime.errors import UserError

_BY_ROW = ("ids", "values", "label", "weight")
_AHEAD = 16  # rows


@jit.intrinsic(types.void, None, None)
def _copy(builder: ir.IRBuilder, target: jit.LlvmArray, source: jit.LlvmArray) -> None:
    """Fills one array of bytes from the start of another."""
    cgutils.raw_memcpy(builder, target.data, source.data, target.nitems, 1)


@jit.routine
def _scatter(
    data: np.ndarray,
    bounds: np.ndarray,
    slices: np.ndarray,
    targets: tuple[np.ndarray, ...],
    places: np.ndarray,
) -> int:
    """Copies the slices' rows to `places` in each target [rows, bytes].

    `bounds` [slices, targets, 2] says where the blocks' features lie in `data`. Gives the number of
    rows, or -1 if a feature is too short.
    """
    done = 0
    for block in range(len(slices)):
        first, count = slices[block, 1], slices[block, 2] - slices[block, 1]
        for column in range(len(targets)):
            target, size = targets[column], targets[column].shape[1]
            source = data[bounds[block, column, 0] + first * size : bounds[block, column, 1]]
            if len(source) < count * size:
                return -1
            for i in range(count):
                later = places[min(done + i + _AHEAD, len(places) - 1)] * size
                for offset in range(0, size, jit.CACHE_LINE):
                    jit.prefetch(target, later + offset)
                _copy(target[places[done + i]], source[i * size :])
        done += count
    return done


@jit.routine
def _fill_spans(
    lengths: np.ndarray,
    sizes: np.ndarray,
    slices: np.ndarray,
    places: np.ndarray,
    spans: np.ndarray,
) -> None:
    """`lengths` are those of the slices' whole blocks, which have `sizes` rows."""
    done = at = end = 0
    for block in range(len(slices)):
        first, last = slices[block, 1], slices[block, 2]
        for field in range(spans.shape[1]):
            for row in range(sizes[block]):
                start, end = end, end + lengths[at + row]
                if first <= row < last:
                    place = places[done + row - first]
                    spans[place, field, 0], spans[place, field, 1] = start, end
            at += sizes[block]
        done += last - first


def read(records: Records, slices: np.ndarray, places: np.ndarray) -> Examples:
    """The slices' rows with every label, and with row i at `places[i]`, which is a permutation.

    Training reads neither hashes nor groups, so those have no columns.
    """
    schema, rows, slices = records.schema, len(places), np.ascontiguousarray(slices)
    ids = np.empty((rows, len(schema.singles)), np.int32)
    values = np.empty((rows, len(schema.values)), np.float32)
    label, weight = np.empty((2, rows, len(records.labels)), np.float32)
    targets = tuple(map(_as_bytes, (ids, values, label, weight)))
    with_lists: list[RawBlock] = []
    blocks_done = rows_done = 0
    for group in records.raw_blocks("train", slices[:, 0]):
        bounds = np.array([[block.features[name] for name in _BY_ROW] for block in group])
        own = slices[blocks_done : blocks_done + len(group)]
        if (count := _scatter(group[0].data, bounds, own, targets, places[rows_done:])) < 0:
            raise _other_fields(records)
        blocks_done += len(group)
        rows_done += count
        with_lists += group if schema.lists else []
    spans, items = np.empty((rows, len(schema.lists), 2), np.int64), np.zeros(0, np.int32)
    if with_lists:
        lengths, items = joined(with_lists, "lengths"), joined(with_lists, "items")
        sizes = records.index["train"][slices[:, 0], 3]
        if len(lengths) != len(schema.lists) * sizes.sum():
            raise _other_fields(records)
        _fill_spans(lengths, sizes, slices, places, spans)
    nothing = np.empty((rows, 0), np.uint32)
    if len(records.labels) == 1:
        label, weight = label[:, 0], weight[:, 0]
    return Examples(Encoded(ids, values, spans, items, nothing), label, weight, nothing)


def _as_bytes(column: np.ndarray) -> np.ndarray:
    return column.reshape(len(column), -1).view(np.uint8)


def _other_fields(records: Records) -> UserError:
    return UserError(f"{records.folder} lacks fields that its schema has; delete it")
