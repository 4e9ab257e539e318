"""Reads training rows straight to their places in a shuffled buffer, with one copy of each."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.stored.records import Examples, Records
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
    sources: tuple[np.ndarray, ...], first: int, targets: tuple[np.ndarray, ...], places: np.ndarray
) -> bool:
    """Copies each source's rows, from `first` on, to `places` in its target [rows, bytes].

    Gives False if a source is too short.
    """
    for column in range(len(sources)):
        source, target = sources[column], targets[column]
        size = target.shape[1]
        if len(source) < (first + len(places)) * size:
            return False
        for i in range(len(places)):
            later = places[min(i + _AHEAD, len(places) - 1)] * size
            for offset in range(0, size, jit.CACHE_LINE):
                jit.prefetch(target, later + offset)
            _copy(target[places[i]], source[(first + i) * size :])
    return True


@jit.cached()
def _spans(lengths: np.ndarray, first_item: int) -> np.ndarray:
    """A block's `Encoded.spans`, from its lengths [list fields, rows]."""
    lists, rows = lengths.shape
    spans, end = np.empty((rows, lists, 2), np.int64), first_item
    for field in range(lists):
        for row in range(rows):
            spans[row, field, 0] = end
            end += lengths[field, row]
            spans[row, field, 1] = end
    return spans


def read(records: Records, slices: np.ndarray, places: np.ndarray) -> Examples:
    """As `records.slices(slices)`, but with row i at `places[i]`, which is a permutation.

    Training reads neither hashes nor groups, so those have no columns.
    """
    schema, rows, lists = records.schema, len(places), len(records.schema.lists)
    ids = np.empty((rows, len(schema.singles)), np.int32)
    values = np.empty((rows, len(schema.values)), np.float32)
    label, weight = np.empty((2, rows), np.float32)
    spans = np.empty((rows, lists, 2), np.int64)
    columns: list[np.ndarray] = [ids, values, label, weight, *([spans] if lists else [])]
    targets = tuple(column.reshape(rows, -1).view(np.uint8) for column in columns)
    items, item_count, done = [], 0, 0
    blocks = records.raw_blocks("train", slices[:, 0])
    for block, (_, start, end) in zip(blocks, slices.tolist(), strict=True):
        sources = [block.features[name] for name in _BY_ROW]
        if lists:
            own = _spans(block.array("lengths").reshape(lists, -1), item_count)
            sources.append(jit.frozen(own.ravel().view(np.uint8)))
        if not _scatter(tuple(sources), start, targets, places[done : done + end - start]):
            raise UserError(f"{records.folder} has fewer fields than its schema; delete it")
        items.append(block.features["items"])
        item_count += len(items[-1]) // 4
        done += end - start
    nothing = np.empty((rows, 0), np.uint32)
    encoded = Encoded(ids, values, spans, np.concatenate(items).view(np.int32), nothing)
    return Examples(encoded, label, weight, nothing)
