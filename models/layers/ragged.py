"""Lists without padding: looks their items up in the embedding table, and sums them by row."""

from collections.abc import Sequence

import tensorflow as tf


def row_sums(x: tf.Tensor, owners: tf.Tensor, rows: tf.Tensor, training: bool) -> tf.Tensor:
    """[items, columns] -> [rows, columns]. `owners` has each item's row, in rising order."""
    if training:  # the form that XLA compiles
        return tf.math.unsorted_segment_sum(x, owners, rows)
    sums = tf.math.segment_sum(x, owners)  # ten times as fast without XLA
    padded = tf.pad(sums, [[0, rows - tf.shape(sums)[0]], [0, 0]])
    return tf.ensure_shape(padded, [None, x.shape[1]])


def row_softmax(x: tf.Tensor, owners: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Over the items of each row. `owners` has each item's row, in any order."""
    top = tf.stop_gradient(tf.math.unsorted_segment_max(x, owners, rows))
    x = tf.exp(x - tf.gather(top, owners))
    return x / tf.gather(tf.math.unsorted_segment_sum(x, owners, rows), owners)


class ListField:
    def __init__(
        self, lengths: tf.Tensor, items: tf.Tensor, table: Sequence[tf.Tensor], training: bool
    ) -> None:
        self.ends, self.size = tf.cumsum(lengths), tf.size(items)
        ended = tf.math.unsorted_segment_sum(tf.ones_like(lengths), self.ends, self.size + 1)
        self.owners = tf.cumsum(ended[:-1])
        """Each item's row, as tf.repeat would give in many more ops."""
        self.found = [tf.gather(half, items) for half in table]
        """[items, columns]"""
        rows, sizes = tf.size(lengths), tf.cast(tf.maximum(lengths, 1), tf.float32)[:, None]
        self.means = [
            (row_sums(x, self.owners, rows, training) / sizes)[:, None] for x in self.found
        ]
        """[rows, 1, columns]"""

    def ages(self) -> tf.Tensor:
        """How many items follow each in its row."""
        return tf.gather(self.ends, self.owners) - 1 - tf.range(self.size)
