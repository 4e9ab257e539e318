"""Stacks of dense layers."""

from collections.abc import Sequence

from keras import KerasTensor, layers

from clickforest.models.layers.dice import MOMENTUM, Dice
from clickforest.models.layers.dropout import Dropout
from clickforest.models.options import MLPOptions


def activation(name: str) -> layers.Layer:
    if name == "dice":
        return Dice()
    return layers.PReLU() if name == "prelu" else layers.Activation(name)


def mlp(x: KerasTensor, options: MLPOptions, hidden: Sequence[int] | None = None) -> KerasTensor:
    for units in hidden or options.hidden:
        x = layers.Dense(units)(x)
        if options.batch_norm:
            x = layers.BatchNormalization(momentum=MOMENTUM, epsilon=1e-5, synchronized=True)(x)
        x = activation(options.activation)(x)
        if options.dropout:
            x = Dropout(options.dropout)(x)
    return x


def mlp_logit(x: KerasTensor, options: MLPOptions, bias: bool = True) -> KerasTensor:
    return layers.Dense(1, use_bias=bias)(mlp(x, options))
