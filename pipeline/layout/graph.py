"""The TensorFlow ops with which feature kinds encode raw values inside the SavedModel."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from clickforest.pipeline.layout.table import Layout, Tensor
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN
from clickforest.pipeline.values import tokens, words

HASH_FACTOR = np.int64(tokens.HASH_FACTOR - 2**64)


def high_half(words: Tensor) -> Tensor:
    """Of int64 words, as if they had no sign."""
    return tf.bitwise.right_shift(words, 32) & 0xFFFFFFFF


def short_hashes(ids: Tensor) -> Tensor:
    """As `vocabulary.short_hash`."""
    return _high_hash(_canonical_ids(ids)) | 1


def token_keys(ids: Tensor, firsts: np.ndarray | int) -> Tensor:
    """63 bits for a token of a block. Among 20M ids, two share a key once in 40,000 exports."""
    salts = (np.asarray(firsts, np.int64) * 0x9E3779B1).astype(np.int64)
    return tf.bitwise.bitwise_xor(tf.strings.to_hash_bucket_fast(ids, 2**63 - 1), salts)


class Graph:
    """The encoding of one batch. Each kind appends to `ids`, `values` and `lists`."""

    def __init__(self, layout: Layout, tables: tf.Module, inputs: Mapping[str, Tensor]) -> None:
        self.layout, self.tables, self.inputs = layout, tables, inputs
        self.ids: list[Tensor] = []
        self.values: list[Tensor] = []
        self.lists: list[tuple[Tensor, Tensor]] = []
        self.text_tokens = functools.cache(self._text_tokens)

    def matrix(self, columns: Sequence[str]) -> Tensor:
        return tf.stack([self.inputs[name] for name in columns], 1)

    def firsts(self, fields: Sequence[str]) -> np.ndarray:
        return np.array([self.layout.block(name).first for name in fields], np.int32)

    def lookup(self, fields: Sequence[str], ids: Tensor) -> Tensor:
        """Table rows for tokens, whose last axis runs over `fields` unless there is only one."""
        first, size, hashed = np.array([self.layout.block(name) for name in fields], np.int32).T
        keys = token_keys(ids, first)
        rows = tf.reshape(self.tables.ids.lookup(tf.reshape(keys, [-1])), tf.shape(keys))
        rows = tf.where(rows < 0, first + UNKNOWN, rows)
        if hashed.any():
            buckets = _high_hash(_canonical_ids(ids)) % np.maximum(size - RESERVED, 1).astype(
                np.int64
            )
            buckets = tf.where(ids == "", MISSING, tf.cast(buckets, tf.int32) + RESERVED) + first
            rows = tf.where(hashed.astype(bool), buckets, rows)
        return tf.ensure_shape(rows, ids.shape)

    def items(self, column: str, separator: str) -> tuple[Tensor, Tensor]:
        """Each row's length and all the items, without the padding."""
        given = self.inputs[column]
        rows = tf.shape(given)[0]

        def delimited() -> tuple[Tensor, Tensor]:
            split = tf.strings.split(tf.reshape(given, [-1]), separator)
            return tf.cast(split.value_rowids(), tf.int32), split.values

        def padded() -> tuple[Tensor, Tensor]:
            return tf.range(tf.size(given)) // tf.shape(given)[-1], tf.reshape(given, [-1])

        owners, items = tf.cond(tf.rank(given) == 1, delimited, padded)
        real = tf.where(tf.strings.length(items))[:, 0]
        owners = tf.gather(owners, real)
        lengths = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, rows)
        return lengths, tf.gather(items, real)

    def _text_tokens(self, column: str, trigrams: bool) -> tuple[Tensor, Tensor]:
        points = tf.strings.unicode_decode(self.inputs[column], "UTF-8")[:, : words.MAX_LETTERS]
        known = tf.gather(self.tables.folding, tf.minimum(points.values, words.TABLE_SIZE - 1))
        points = points.with_values(
            tf.where(points.values < words.TABLE_SIZE, known, points.values)
        )
        folded = tf.strings.unicode_encode(points, "UTF-8")
        if not trigrams:
            ideograph = r"[\x{{{:x}}}-\x{{{:x}}}]".format(*words.IDEOGRAPHS)
            folded = tf.strings.regex_replace(folded, ideograph, r" \0 ")
        found = tf.strings.split(folded)
        if trigrams:
            letters = tf.strings.unicode_split(found.values, "UTF-8")
            grams = tf.strings.ngrams(letters, 3, "", pad_values=" ", padding_width=1)
            found = found.with_values(grams).merge_dims(1, 2)
        return tf.cast(found.row_lengths(), tf.int32), found.values


def _canonical_ids(ids: Tensor) -> Tensor:
    ids = tf.strings.regex_replace(ids, rf"^({tokens.WHOLE_NUMBER})\.0$", r"\1")
    for spelling, word in tokens.BOOLEANS.items():
        ids = tf.where(ids == spelling, word, ids)
    return ids


def _high_hash(ids: Tensor) -> Tensor:
    """The upper 32 bits of `tokens.fingerprint`. int64 products wrap around as uint64 ones do."""
    flat = tf.reshape(ids, [-1])
    lengths = tf.strings.length(flat)
    data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(flat), tf.uint8), tf.int64)
    powers = tf.math.cumprod(tf.fill([tf.maximum(tf.reduce_max(lengths), 1)], HASH_FACTOR))
    owners = tf.repeat(tf.range(tf.size(flat)), lengths)
    from_end = tf.gather(tf.cumsum(lengths), owners) - 1 - tf.range(tf.size(data))
    terms = (data + 1) * tf.gather(powers, from_end)
    total = tf.math.unsorted_segment_sum(terms, owners, tf.size(flat))
    return tf.reshape(high_half(total), tf.shape(ids))
