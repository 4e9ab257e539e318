"""Concatenation, and a layer that adds a bias."""

from collections.abc import Sequence

import keras
from keras import ops as ops


def join(parts: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    """Side by side, along the last axis."""
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate()(list(parts))


class Bias(keras.layers.Layer):
    """x + b"""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(dtype="float32", **kwargs)  # bfloat16 would round small weights away

    def build(self, shape: Sequence[int]) -> None:
        self.bias = self.add_weight((shape[-1],), "zeros", name="bias")

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return x + self.bias
