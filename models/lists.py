"""One list field of a batch, looked up in each part of a table."""

from collections.abc import Sequence
from functools import cached_property, partial

import tensorflow as tf

from clickforest.models.fields import Tensor


class ListField:
    def __init__(
        self, lengths: Tensor, items: Tensor, table: Sequence[Tensor], training: bool
    ) -> None:
        self.lengths, self.items, self.table, self.training = lengths, items, table, training
        self.ends = tf.cumsum(lengths)
        ended = tf.math.unsorted_segment_sum(tf.ones_like(lengths), self.ends, tf.size(items) + 1)
        self.owners = tf.cumsum(ended[:-1])
        """Each item's row, as tf.repeat would give in many more ops. Padding gets one row more."""

    @cached_property
    def found(self) -> list[Tensor]:
        """[items, columns]"""
        return [tf.gather(part, self.items) for part in self.table]

    @cached_property
    def means(self) -> list[Tensor]:
        """[rows, 1, columns]"""
        count = tf.size(self.lengths)
        if not self.training:  # this one op is the fastest, but XLA cannot compile it
            mean = partial(tf.sparse.segment_mean, num_segments=count)
            return [mean(part, self.items, self.owners)[:, None] for part in self.table]
        sums = [tf.math.unsorted_segment_sum(x, self.owners, count + 1) for x in self.found]
        sizes = tf.cast(tf.maximum(self.lengths, 1), tf.float32)
        return [(total[:-1] / sizes[:, None])[:, None] for total in sums]

    def ages(self) -> Tensor:
        """How many items follow each in its row."""
        total = tf.size(self.items)
        return tf.gather(tf.concat([self.ends, [total]], 0), self.owners) - 1 - tf.range(total)
