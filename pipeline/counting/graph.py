"""A table of counts as TensorFlow ops. int64 products wrap around as uint64 ones do."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from clickforest.pipeline.counting import keys
from clickforest.pipeline.counting.keys import MOST_SOURCES, Combination, Source, SourceKind
from clickforest.pipeline.counting.table import COLUMNS, STEPS, CountTable
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.graph import HASH_FACTOR, high_half, short_hashes
from clickforest.pipeline.layout.table import Tensor

_LOW_HALF = 0xFFFFFFFF


def _mix(state: Tensor, part: Tensor) -> Tensor:
    state = (state + part + 1) * HASH_FACTOR
    return state ^ high_half(state)


def _key_of(state: Tensor) -> Tensor:
    return high_half(state * HASH_FACTOR) | 1


def lookup_table(table: CountTable) -> Tensor:
    """One for all combinations: a key has its combination's number in its upper half."""
    words = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int32, 0, -1, -2, 1024)
    for number, (_, _, own, halves) in enumerate(table.entries()):
        words.insert(own.astype(np.int64) + (number << 32), halves.view(np.int32).ravel())
    return words


def columns(
    words: Tensor,
    combinations: Sequence[Combination],
    schema: Schema,
    inputs: Mapping[str, Tensor],
    ids: Tensor,
    lists: Sequence[tuple[Tensor, Tensor]],
) -> Tensor:
    """As `CountTable.look_up`, from a `lookup_table`, the raw inputs and their encoding."""
    sources, used = keys.sources_of(schema), sorted({s for c in combinations for s in c})
    singles = [s for s in used if sources[s].kind == SourceKind.ID]
    others = [s for s in used if s not in singles]
    found = [_single_ids(schema, [sources[s] for s in singles], inputs, ids)]
    found += [_list_id(sources[s], *lists[sources[s].slot])[:, None] for s in others]
    source_ids, places = tf.concat(found, 1), singles + others

    state = tf.zeros([1, len(combinations)], tf.int64)
    for depth in range(MOST_SOURCES):
        has_more = np.array([depth < len(c) for c in combinations])
        if has_more.any():
            taken = [places.index(c[min(depth, len(c) - 1)]) for c in combinations]
            state = tf.where(has_more, _mix(state, tf.gather(source_ids, taken, axis=1)), state)
    numbered = _key_of(state) + (np.arange(len(combinations)) << 32)
    halves = tf.bitcast(words.lookup(tf.reshape(numbered, [-1])), tf.int16)
    return tf.cast(tf.reshape(halves, [-1, COLUMNS * len(combinations)]), tf.float32) / STEPS


def _single_ids(
    schema: Schema, sources: Sequence[Source], inputs: Mapping[str, Tensor], ids: Tensor
) -> Tensor:
    """int64 [rows, sources]. Only the unknown tokens are hashed."""
    slots = np.array([source.slot for source in sources], np.int32)
    rows = tf.gather(ids, slots, axis=1)
    local = tf.cast(rows - np.array([source.first for source in sources], np.int32), tf.int64)
    with_tokens = [i for i, source in enumerate(sources) if source.name in schema.vocabulary_sizes]
    if not with_tokens:
        return local
    tokens = tf.stack([inputs[sources[i].name] for i in with_tokens], 1)
    unknown = tf.where(
        tf.gather(rows, with_tokens, axis=1) == schema.unknown_rows[slots[with_tokens]]
    )
    cells = tf.stack([unknown[:, 0], tf.gather(np.array(with_tokens), unknown[:, 1])], 1)
    hashes = short_hashes(tf.gather_nd(tokens, unknown))
    return local ^ tf.scatter_nd(cells, hashes, tf.shape(local, tf.int64))


def _list_id(source: Source, lengths: Tensor, items: Tensor) -> Tensor:
    """int64 [rows]."""
    local, rows = tf.cast(items - source.first, tf.int64), tf.size(lengths)
    if source.kind == SourceKind.WHOLE_LIST:
        owners = tf.repeat(tf.range(rows), lengths)
        return tf.math.unsorted_segment_sum(_key_of(_mix(0, local)), owners, rows) & _LOW_HALF
    age = source.kind - SourceKind.EVENT
    places = tf.where(lengths > age, tf.cumsum(lengths) - age, 0)
    return tf.gather(tf.pad(local, [[1, 0]]), places)
