"""DIN's activation."""

from collections.abc import Sequence

import keras
import tensorflow as tf

# Keras's 0.99 lags behind the weights on short runs.
MOMENTUM = 0.9


class Dice(keras.layers.Layer):
    """p * s + (1 - p) * alpha * s, where p = sigmoid((s - mean) / sqrt(variance + 1e-8)).

    [n, units] -> [n, units]. Training uses the statistics of the batch over all replicas, and
    scoring their moving averages. A batch may be empty, if none of its rows has a history.
    """

    def build(self, shape: Sequence[int]) -> None:
        self.alpha = self.add_weight((shape[-1],), "zeros", name="alpha")
        self.mean, self.variance = (
            self.add_weight((shape[-1],), start, trainable=False, autocast=False, name=name)
            for name, start in (("mean", "zeros"), ("variance", "ones"))
        )

    def call(self, s: tf.Tensor, training: bool = False) -> tf.Tensor:
        x, mean, variance = tf.cast(s, tf.float32), self.mean, self.variance
        if training:
            sums = [tf.reduce_sum(part, 0) for part in (tf.ones_like(x), x, x * x)]
            count, total, squares = tf.distribute.get_replica_context().all_reduce("sum", sums)
            mean = tf.math.divide_no_nan(total, count)
            variance = tf.nn.relu(tf.math.divide_no_nan(squares, count) - mean * mean)
            share = (1 - MOMENTUM) * tf.minimum(count, 1)
            self.mean.assign(self.mean + share * (mean - self.mean))
            self.variance.assign(self.variance + share * (variance - self.variance))
        p = tf.cast(tf.sigmoid((x - mean) * tf.math.rsqrt(variance + 1e-8)), s.dtype)
        return s * (p + (1 - p) * self.alpha)
