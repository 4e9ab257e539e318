"""Looks up the items of a list field in the embedding table, and pools them by row."""

from collections.abc import Sequence

import tensorflow as tf

from clickforest.models.fields import Tensor
from clickforest.models.layers.ragged import row_sums


class ListField:
    def __init__(
        self, lengths: Tensor, items: Tensor, table: Sequence[Tensor], training: bool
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

    def ages(self) -> Tensor:
        """How many items follow each in its row."""
        return tf.gather(self.ends, self.owners) - 1 - tf.range(self.size)
