"""Sums over the items of each row of a batch."""

import tensorflow as tf


def row_sums(x: tf.Tensor, owners: tf.Tensor, rows: tf.Tensor, training: bool) -> tf.Tensor:
    """[items, columns] -> [rows, columns]. `owners` has each item's row, in rising order."""
    if training:  # the form that XLA compiles
        return tf.math.unsorted_segment_sum(x, owners, rows)
    sums = tf.math.segment_sum(x, owners)  # ten times as fast without XLA
    return tf.ensure_shape(
        tf.pad(sums, [[0, rows - tf.shape(sums)[0]], [0, 0]]), [None, x.shape[1]]
    )
