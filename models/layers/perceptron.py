"""Stacks of dense layers."""

from collections.abc import Sequence
from typing import Any

from keras import layers

from clickforest.models.layers.dice import MOMENTUM, Dice
from clickforest.models.layers.dropout import Dropout
from clickforest.models.options import MLPOptions


def activation(name: str) -> Any:
    if name == "dice":
        return Dice()
    return layers.PReLU() if name == "prelu" else layers.Activation(name)


def mlp(x: Any, options: MLPOptions, hidden: Sequence[int] | None = None) -> Any:
    for units in hidden or options.hidden:
        x = layers.Dense(units)(x)
        if options.batch_norm:
            x = layers.BatchNormalization(momentum=MOMENTUM, epsilon=1e-5, synchronized=True)(x)
        x = activation(options.activation)(x)
        if options.dropout:
            x = Dropout(options.dropout)(x)
    return x


def mlp_logit(x: Any, options: MLPOptions, bias: bool = True) -> Any:
    return layers.Dense(1, use_bias=bias)(mlp(x, options))
