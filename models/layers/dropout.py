"""Dropout that stays cheap under XLA."""

import keras
import tensorflow as tf


def _mixed(x: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's last step, after which each bit of a uint32 depends on all the others."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return x


class Dropout(keras.layers.Dropout):
    """Draws by hashing each unit's place. Compiled for a CPU, TensorFlow's generator would take
    longer than the layers around it."""

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate) or self.noise_shape is not None:
            return super().call(x, training)
        seed, calls = (tf.cast(n, tf.uint32) for n in tf.unstack(self.seed_generator.next()))
        places = tf.cast(tf.reshape(tf.range(tf.size(x)), tf.shape(x)), tf.uint32)
        draws = _mixed(_mixed(places + _mixed(seed)) + _mixed(calls))
        return tf.where(draws >= int(self.rate * 2**32), x / (1 - self.rate), 0)
