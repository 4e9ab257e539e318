"""A transformer's self-attention over a history and its candidate."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from clickforest.models.layers.attention import AGES, recency_bias
from clickforest.models.layers.ragged import row_softmax, row_sums


class CandidateSelfAttention(keras.layers.Layer):
    """x + W concat(softmax(q K^T / sqrt(head_width) + a bias per age) V) at the candidate's place.

    x is an embedding plus that of its position. The candidate has position 0 and the newest event
    1, and older events share the last. Only the candidate's output is wanted, so only it has a
    query, and the cost is linear in the events.

    Takes a `Timeline`, and gives the output [rows, width] and each event's share [events] of the
    attention that its row's events get, as a mean over the heads.
    """

    def __init__(
        self, heads: int, head_width: int, positions: int, recency: bool, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.head_width = heads, head_width
        self.positions, self.recency = positions, recency

    def build(self, shapes: Sequence[Sequence[int]]) -> None:
        width, inner = shapes[0][1], self.heads * self.head_width
        self.by_position = self.add_weight((self.positions + 1, width), "zeros", name="by_position")
        self.query, self.key, self.value = (
            self.add_weight((width, inner), "glorot_uniform", name=name)
            for name in ("query", "key", "value")
        )
        self.merge = self.add_weight((inner, width), "glorot_uniform", name="merge")
        if self.recency:
            shape = (AGES, self.heads)
            self.by_age = self.add_weight(shape, "zeros", autocast=False, name="by_age")

    def compute_output_shape(self, shapes: Sequence[Sequence[int]]) -> tuple[object, object]:
        return shapes[1], (None,)

    def _by_head(self, x: tf.Tensor) -> tf.Tensor:
        """-> [n, heads, head_width], in float32 for the sums that follow."""
        return tf.reshape(tf.cast(x, tf.float32), (-1, self.heads, self.head_width))

    def _scores(self, queries: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        products = self._by_head(queries * (x @ self.key))
        return tf.reduce_sum(products, 2) / self.head_width**0.5

    def _weighted_values(self, x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        weighted = self._by_head(x @ self.value) * weights[:, :, None]
        return tf.reshape(weighted, (-1, self.heads * self.head_width))

    def call(
        self, timeline: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        items, candidates, rows, age = timeline
        count, size = tf.shape(candidates)[0], tf.size(rows)
        by_position = tf.cast(self.by_position, items.dtype)
        events = items + tf.gather(by_position, tf.minimum(age + 1, self.positions))
        own = candidates + by_position[0]

        queries = own @ self.query
        scores = self._scores(tf.gather(queries, rows), events)
        if self.recency:
            scores += recency_bias(self.by_age, age)
        among_events = tf.reduce_mean(row_softmax(scores, rows, count), 1)
        scores = tf.concat([scores, self._scores(queries, own)], 0)
        weights = row_softmax(scores, tf.concat([rows, tf.range(count)], 0), count)

        heads = row_sums(self._weighted_values(events, weights[:size]), rows, count, training)
        heads += self._weighted_values(own, weights[size:])
        return own + tf.cast(heads, own.dtype) @ self.merge, among_events
