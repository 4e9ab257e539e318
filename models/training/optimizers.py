"""The optimizers, as functions of weights, gradients and slots.

Each serves both a layer's weights and the table rows that a batch touches. Gradients are of
the batch's mean loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from clickforest.models.adam import adam
from clickforest.models.fields import Tensor
from clickforest.models.options import OptimizerOptions

ADAM_BETA2, ADAM_EPSILON = 0.999, 1e-8


@dataclass(frozen=True)
class Optimizer:
    options: OptimizerOptions
    batch_size: int

    @property
    def slots(self) -> int:
        """How many numbers it keeps per weight. All start at zero."""
        return {"sgd": 0, "momentum": 1, "adagrad": 1, "adam": 2, "ftrl": 2}[self.options.name]

    @property
    def decays(self) -> bool:
        """FTRL derives its weights from its slots, so it cannot."""
        return self.options.decay > 0 and self.options.name != "ftrl"

    def decayed(self, w: Tensor, epochs: Tensor) -> Tensor:
        return w * tf.exp(-self.options.decay * epochs) if self.decays else w

    def __call__(
        self, w: Tensor, g: Tensor, slots: Sequence[Tensor], step: Tensor, share: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """`step` counts from 1. `share` is the part of an epoch's penalty that is due."""
        options, rate = self.options, self.options.rate or 0.0
        prior = options.prior / self.batch_size**2
        due = share / self.batch_size
        if options.name == "ftrl":
            w, slots, size = self._ftrl(w, g, slots, prior)
        else:
            if options.l2:
                g = g + options.l2 * due * w
            direction, size = g, rate
            if options.name == "momentum":
                direction = options.momentum * slots[0] + (1 - options.momentum) * g
                slots = [direction]
            elif options.name == "adagrad":
                slots = [slots[0] + g * g]
                size = rate * tf.math.rsqrt(slots[0] + prior)
            elif options.name == "adam":
                betas = options.momentum, ADAM_BETA2
                direction, scale, slots = adam(g, slots, step, betas, ADAM_EPSILON, tf.sqrt)
                size = rate / scale
            w = w - size * direction
            if options.l1:
                w = _shrunk(w, options.l1 * due * size)
        if options.l21:
            length = tf.norm(w, axis=-1, keepdims=True)
            reach = tf.reduce_mean(options.l21 * due * size * tf.ones_like(w), -1, keepdims=True)
            w = w * tf.math.divide_no_nan(_shrunk(length, reach), length)
        return w, list(slots)

    def _ftrl(
        self, w: Tensor, g: Tensor, slots: Sequence[Tensor], prior: float
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """McMahan et al., 2013. A weight's first step starts from its value, not from zero."""
        (z, before), rate = slots, self.options.rate or 0.0
        squares = before + g * g
        old, new = tf.sqrt(before + prior) / rate, tf.sqrt(squares + prior) / rate
        z = tf.where(before == 0, -old * w, z) + g - (new - old) * w
        size = 1 / (new + self.options.l2 / self.batch_size)
        return -size * _shrunk(z, self.options.l1 / self.batch_size), [z, squares], size


def _shrunk(x: Tensor, by: Tensor) -> Tensor:
    """The proximal step of L1, which gives exact zeros."""
    return tf.sign(x) * tf.nn.relu(tf.abs(x) - by)
