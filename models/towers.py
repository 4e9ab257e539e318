"""From a picture's bytes to a vector."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from clickforest.models import resnet
from clickforest.models.layers.dice import MOMENTUM
from clickforest.pipeline.schema import Field, Schema

_SIDES = {"small": 32, "paper": 128}
_PRETRAINED_SIDE = 128


def of(schema: Schema) -> list[Field]:
    return [field for field in schema.singles if field.feature.form == "image"]


def decode(data: Any, side: int) -> Any:
    """uint8 [side, side, 3]. Training and the SavedModel both see pictures through this."""
    pixels = tf.io.decode_image(data, expand_animations=False)
    # Decoders differ in which conversions they offer, so grey and alpha are handled here.
    pixels = tf.gather(pixels, tf.where(tf.shape(pixels)[2] < 3, 0, [0, 1, 2]), axis=2)
    resized = tf.image.resize(tf.ensure_shape(pixels, [None, None, 3]), [side, side], "area")
    return tf.saturate_cast(tf.round(resized), tf.uint8)


def _convolve(x: Any, channels: int, size: int = 3, stride: int = 1) -> Any:
    x = layers.Conv2D(channels, size, stride, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM, synchronized=True)(x))


def _small(x: Any) -> Any:
    for channels in (16, 32, 32):
        x = layers.Conv2D(channels, 3, 2, "same", activation="relu")(x)
    return x


def _paper(x: Any) -> Any:
    crop = x.shape[1] * 7 // 8
    x = layers.RandomFlip("horizontal")(layers.RandomCrop(crop, crop)(x))
    x = _convolve(x, 32, 5)
    for channels in (32, 64, 128, 256):
        for i in range(4):
            x = _convolve(x, channels, stride=2 if i == 0 else 1)
    return x


class Tower(keras.layers.Layer):
    """`prepare` is the part that training does not change, so it runs once per picture per run.
    Calling the tower on its result, once per distinct picture of a batch, gives [n, width]."""

    def __init__(self, feature: Any, width: int) -> None:
        super().__init__(autocast=False)
        self.side = feature.size or _SIDES.get(feature.tower, _PRETRAINED_SIDE)
        pixels = keras.Input((self.side, self.side, 3), dtype="uint8")
        x = keras.ops.cast(pixels, "float32") / 255
        if feature.tower in _SIDES:
            x = (_small if feature.tower == "small" else _paper)(4 * x - 2)
        else:
            x = resnet.build(x, feature.tower)
        self.cnn = keras.Model(pixels, layers.GlobalAveragePooling2D()(x))
        self.frozen = feature.tower not in _SIDES and not feature.fine_tune
        self.cnn.trainable = not self.frozen
        channels = self.cnn.output.shape[1]
        self.drop = layers.Dropout(0.5 if self.frozen else 0)
        self.project = layers.Dense(
            width, use_bias=False, kernel_initializer="zeros" if self.frozen else "glorot_uniform"
        )
        self.project.build((None, channels))
        self.spec = tf.TensorSpec(
            *(([None, channels],) if self.frozen else (pixels.shape, tf.uint8))
        )
        self.built = True

    def prepare(self, pixels: Any) -> Any:
        return tf.cast(self.cnn(pixels), tf.float32) if self.frozen else pixels

    def call(self, prepared: Any, training: bool = False) -> Any:
        x = prepared if self.frozen else self.cnn(prepared, training=training)
        # Centred and of unit length, whatever the scale of the CNN's output.
        x = tf.math.l2_normalize(x - tf.reduce_mean(x, 1, keepdims=True), 1, epsilon=1e-6)
        return self.project(self.drop(x, training=training))
