"""Interactions of every pair of fields. Each layer takes [rows, fields, width]."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import ops


class PairwiseSum(keras.layers.Layer):
    """The sum over i < j of v_i * v_j, as ((sum v)^2 - sum v^2) / 2 -> [rows, width]."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(dtype="float32", **kwargs)  # the difference would cancel bfloat16's digits

    def call(self, v: tf.Tensor) -> tf.Tensor:
        return 0.5 * (ops.square(ops.sum(v, axis=1)) - ops.sum(ops.square(v), axis=1))


class InnerProducts(keras.layers.Layer):
    """v_i . v_j for i < j -> [rows, fields * (fields - 1) / 2]."""

    def call(self, v: tf.Tensor) -> tf.Tensor:
        fields = v.shape[1]
        i, j = np.triu_indices(fields, 1)
        products = ops.matmul(v, ops.swapaxes(v, 1, 2))
        return _columns(ops.reshape(products, (-1, fields * fields)), i * fields + j)


class OuterProducts(keras.layers.Layer):
    """s s^T, where s is the sum of the fields -> [rows, width * width]."""

    def call(self, v: tf.Tensor) -> tf.Tensor:
        total = ops.sum(v, axis=1)
        return ops.reshape(total[:, :, None] * total[:, None, :], (-1, v.shape[2] ** 2))


class PairAttention(keras.layers.Layer):
    """The sum over i < j of a_ij v_i * v_j, with a = softmax(h . relu(W v_i * v_j + b)).

    -> [rows, width]
    """

    def __init__(self, units: int, l2: float, **kwargs: object) -> None:
        super().__init__(**kwargs)
        penalty = keras.regularizers.L2(l2) if l2 else None
        self.hidden = keras.layers.Dense(units, "relu", kernel_regularizer=penalty)
        self.score = keras.layers.Dense(1, use_bias=False)

    def build(self, shape: Sequence[int]) -> None:
        self.hidden.build((None, shape[2]))
        self.score.build((None, self.hidden.units))

    def call(self, v: tf.Tensor) -> tf.Tensor:
        _, fields, width = v.shape
        pairs = ops.concatenate([v[:, i, None] * v[:, i + 1 :] for i in range(fields - 1)], axis=1)
        scores = self.score(self.hidden(ops.reshape(pairs, (-1, width))))
        weights = ops.softmax(ops.reshape(scores, (-1, 1, pairs.shape[1])))
        return ops.matmul(weights, pairs)[:, 0]


def _columns(x: tf.Tensor, chosen: np.ndarray) -> tf.Tensor:
    # Gathering whole rows, and its gradient, is far faster than gathering single numbers.
    return ops.transpose(ops.take(ops.transpose(x), chosen, axis=0))
