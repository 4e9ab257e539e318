"""The smallest building blocks."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

__all__ = ["Bias", "join", "ops"]


def join(parts: Sequence[Any]) -> Any:
    """Side by side, along the last axis."""
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate()(list(parts))


class Bias(keras.layers.Layer):
    """x + b"""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)  # bfloat16 would round small weights away

    def build(self, shape: Sequence[int]) -> None:
        self.bias = self.add_weight((shape[-1],), "zeros", name="bias")

    def call(self, x: Any) -> Any:
        return x + self.bias
