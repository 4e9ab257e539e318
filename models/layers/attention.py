"""DIN's attention over a history."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from clickforest.models.layers.perceptron import activation
from clickforest.models.layers.ragged import row_softmax, row_sums

AGES = 16  # older events share the last one


def recency_bias(by_age: tf.Tensor, age: tf.Tensor) -> tf.Tensor:
    # Adam moves a weight by about its rate per step, too slowly for a bias of order one.
    return 10 * tf.gather(by_age, tf.minimum(age, AGES - 1))


def _weighted_sum(timeline: Sequence[tf.Tensor], weights: tf.Tensor, training: bool) -> tf.Tensor:
    items, candidates, rows, _ = timeline
    weighted = tf.cast(items, tf.float32) * weights[:, None]
    return tf.cast(row_sums(weighted, rows, tf.shape(candidates)[0], training), items.dtype)


class WeightedSum(keras.layers.Layer):
    """Takes a `Timeline`'s tensors and then weights [events], and gives the sum [rows, width]."""

    def compute_output_shape(self, shapes: Sequence[Sequence[int]]) -> Sequence[int]:
        return shapes[1]

    def call(self, inputs: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        *timeline, weights = inputs
        return _weighted_sum(timeline, tf.cast(weights, tf.float32), training)


class HistoryAttention(keras.layers.Layer):
    """The sum over a row's events of w e, where w = MLP(e, c, e - c, e * c) + a bias per age.

    Takes a `Timeline`, and gives the sum [rows, width] and each event's weight [events].
    """

    def __init__(
        self,
        hidden: Sequence[int],
        nonlinearity: str,
        softmax: bool,
        recency: bool,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.softmax, self.recency = softmax, recency
        self.stack = [
            layer for n in hidden for layer in (keras.layers.Dense(n), activation(nonlinearity))
        ]
        self.stack.append(keras.layers.Dense(1))

    def build(self, shapes: Sequence[Sequence[int]]) -> None:
        shape = (None, 4 * shapes[0][1])
        for layer in self.stack:
            layer.build(shape)
            shape = (None, getattr(layer, "units", shape[1]))
        if self.recency:
            self.by_age = self.add_weight((AGES,), "zeros", autocast=False, name="by_age")

    def compute_output_shape(self, shapes: Sequence[Sequence[int]]) -> tuple[object, object]:
        return shapes[1], (None,)

    def _first_layer(self, e: tf.Tensor, c: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Term by term, which halves the products per event and never forms the wide input."""
        first = self.stack[0]
        of_e, of_c, of_difference, of_product = tf.split(tf.cast(first.kernel, e.dtype), 4)
        per_row = c @ (of_c - of_difference) + tf.cast(first.bias, e.dtype)
        product = e * tf.gather(c, rows)
        return e @ (of_e + of_difference) + product @ of_product + tf.gather(per_row, rows)

    def call(
        self, timeline: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        items, candidates, rows, age = timeline
        count, x = tf.shape(candidates)[0], self._first_layer(items, candidates, rows)
        for layer in self.stack[1:]:
            x = layer(x, training=training)
        weights = tf.cast(x[:, 0], tf.float32)  # long sums need more digits than bfloat16 has
        if self.recency:
            weights += recency_bias(self.by_age, age)
        if self.softmax:
            weights = row_softmax(weights, rows, count)
        return _weighted_sum(timeline, weights, training), weights
