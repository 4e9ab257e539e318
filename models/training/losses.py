"""The losses."""

import keras
import tensorflow as tf

from clickforest.models.fields import Tensor
from clickforest.models.network import Network
from clickforest.models.options import TrainOptions


def row_losses(output: Tensor, label: Tensor, options: TrainOptions, network: Network) -> Tensor:
    """Regression errors are in deviations of the target, so that its unit does not matter."""
    if options.loss == "log":
        return tf.nn.softplus(output) - label * output
    error = (keras.activations.get(network.task.activation)(output) - label) / network.scale
    return tf.square(error) if options.loss == "squared" else tf.abs(error) ** options.power
