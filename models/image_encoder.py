"""From a picture's bytes to a vector."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from clickforest.models import resnet
from clickforest.models.layers.dice import MOMENTUM
from clickforest.pipeline.encoding.schema import Field, Schema

_SIDES = {"small": 32, "paper": 128}
_PRETRAINED_SIDE = 128
# A picture identifies its ad, so a tower that learns quickly learns each ad's luck. These slow it
# down: Adam's steps have a fixed size, which is small beside large kernels or after a low gain.
_SMALL_START, _GAIN, _HELD_BACK = 100.0, 0.4, 0.1


def fields_of(schema: Schema) -> list[Field]:
    return [field for field in schema.singles if field.feature.holds_images]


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
        start = keras.initializers.VarianceScaling(_SMALL_START)
        x = layers.Conv2D(channels, 3, 2, "same", activation="relu", kernel_initializer=start)(x)
    return x


def _paper(x: Any) -> Any:
    crop = x.shape[1] * 7 // 8
    x = layers.RandomFlip("horizontal")(layers.RandomCrop(crop, crop)(x))
    x = _convolve(x, 32, 5)
    for channels in (32, 64, 128, 256):
        for i in range(4):
            x = _convolve(x, channels, stride=2 if i == 0 else 1)
    return x


class ImageEncoder(keras.layers.Layer):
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
        start = keras.initializers.Constant(_GAIN / channels)
        self.gain = self.add_weight((), start, trainable=False, name="gain")
        self.standardise = layers.BatchNormalization(
            momentum=MOMENTUM, epsilon=1e-5, center=False, scale=False, synchronized=True
        )
        self.project = layers.Dense(width, use_bias=False, kernel_initializer="zeros")
        for layer in (self.standardise, self.project):
            layer.build((None, channels))
        self.spec = tf.TensorSpec(
            *(([None, channels],) if self.frozen else (pixels.shape, tf.uint8))
        )
        self.built = True

    def damp(self) -> None:
        """For logs in which pictures say little about pictures that were not trained on."""
        self.gain.assign(self.gain * _HELD_BACK)

    def prepare(self, pixels: Any) -> Any:
        return tf.cast(self.cnn(pixels), tf.float32) if self.frozen else pixels

    def call(self, prepared: Any, training: bool = False) -> Any:
        """Takes pictures, or what the CNN has made of them."""
        x = prepared if len(prepared.shape) == 2 else self.cnn(prepared, training=training)
        x = self.standardise(x, training=training)
        return self.project(x * tf.cast(self.gain, x.dtype))
