"""DIEN's two GRUs, over histories without padding."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from clickforest.models.layers.ragged import row_sums
from clickforest.models.layers.scan import scan


def _step(state: tf.Tensor, inputs: Sequence[tf.Tensor], kernel: tf.Tensor) -> tf.Tensor:
    projected, attention = inputs
    x_update, x_reset, x_new = tf.split(projected, 3, axis=1)
    h_update, h_reset, h_new = tf.split(state @ kernel, 3, axis=1)
    update = attention * tf.sigmoid(x_update + h_update)
    new = tf.tanh(x_new + tf.sigmoid(x_reset + h_reset) * h_new)
    return state + update * (new - state)


class HistoryGRU(keras.layers.Layer):
    """h = (1 - u) h + u tanh(W x + b + r U h), with gates u and r, from each row's oldest event.

    Takes a `Timeline`, and gives the state after each event [events, units]. No history has more
    than `max_length` events.
    """

    def __init__(self, units: int, max_length: int, **kwargs: object) -> None:
        super().__init__(dtype="float32", **kwargs)  # bfloat16 would round small updates away
        self.units, self.max_length = units, max_length

    def build(self, shapes: Sequence[Sequence[int]]) -> None:
        gates = 3 * self.units
        self.kernel = self.add_weight((shapes[0][1], gates), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((gates,), "zeros", name="bias")
        self.recurrent = self.add_weight((self.units, gates), "orthogonal", name="recurrent")

    def compute_output_shape(self, shapes: Sequence[Sequence[int]]) -> tuple[None, int]:
        return None, self.units

    def states(self, timeline: Sequence[tf.Tensor], attention: tf.Tensor) -> tf.Tensor:
        items, candidates, rows, age = timeline
        inputs = (items @ self.kernel + self.bias, attention[:, None])
        count = tf.shape(candidates)[0]
        kernel = tf.convert_to_tensor(self.recurrent)
        return scan(_step, inputs, kernel, _starts(rows, age, count, self.max_length), count)

    def call(self, timeline: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.states(timeline, tf.ones_like(timeline[2], tf.float32))


class AUGRU(HistoryGRU):
    """A GRU whose update gate u is multiplied by the event's attention.

    Takes a `Timeline`'s tensors and then the attention [events]. Gives each row's last state
    [rows, units], which is zero if it has no events.
    """

    def call(self, inputs: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        *timeline, attention = inputs
        _, candidates, rows, age = timeline
        newest = tf.cast(tf.equal(age, 0), tf.float32)[:, None]
        states = self.states(timeline, attention)
        return row_sums(states * newest, rows, tf.shape(candidates)[0], training)


def _starts(rows: tf.Tensor, age: tf.Tensor, count: tf.Tensor, max_length: int) -> tf.Tensor:
    """The place of the first event of each event's history.

    The row that pads a batch has far more than `max_length` events, and would take a step for
    each. So those beyond that length stand alone.
    """
    places = tf.range(tf.size(rows))
    lengths = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)
    earlier = tf.minimum(tf.gather(lengths, rows), max_length) - 1 - age
    return places - tf.maximum(earlier, 0)
