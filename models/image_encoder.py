"""Decodes pictures, and turns them into vectors with a CNN."""

import keras
import tensorflow as tf
from keras import KerasTensor, layers

from clickforest.models import resnet
from clickforest.models.image_tower import Tower
from clickforest.models.layers.dice import MOMENTUM
from clickforest.pipeline.encoding.schema import Field, SchemaLayout
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.image import Image

_SIDES = {"small": 32, "paper": 128}
_PRETRAINED_SIDE = 128
# A picture identifies its ad, so a CNN that learns quickly overfits each ad's click rate. These
# slow it down: Adam's steps have a fixed size, which is small beside large kernels or a low gain.
_SMALL_START, _GAIN, _DAMPING = 100.0, 0.4, 0.1


def fields_of(schema: SchemaLayout) -> list[Field]:
    return [field for field in schema.singles if field.feature.holds_images]


def decode(data: bytes | tf.Tensor, side: int) -> tf.Tensor:
    """uint8 [side, side, 3]. Training and the SavedModel both see pictures through this."""
    pixels = tf.io.decode_image(data, expand_animations=False)
    # Decoders differ in which conversions they offer, so grey and alpha are handled here.
    pixels = tf.gather(pixels, tf.where(tf.shape(pixels)[2] < 3, 0, [0, 1, 2]), axis=2)
    resized = tf.image.resize(tf.ensure_shape(pixels, [None, None, 3]), [side, side], "area")
    return tf.saturate_cast(tf.round(resized), tf.uint8)


def _convolve(x: KerasTensor, channels: int, size: int = 3, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(channels, size, stride, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM, synchronized=True)(x))


def _small(x: KerasTensor) -> KerasTensor:
    for channels in (16, 32, 32):
        start = keras.initializers.VarianceScaling(_SMALL_START)
        x = layers.Conv2D(channels, 3, 2, "same", activation="relu", kernel_initializer=start)(x)
    return x


def _paper(x: KerasTensor) -> KerasTensor:
    crop = x.shape[1] * 7 // 8
    x = layers.RandomFlip("horizontal")(layers.RandomCrop(crop, crop)(x))
    x = _convolve(x, 32, 5)
    for channels in (32, 64, 128, 256):
        for i in range(4):
            x = _convolve(x, channels, stride=2 if i == 0 else 1)
    return x


def _cnn(source: str, side: int, stored: Tower | None) -> tuple[keras.Model, Tower | None]:
    pixels = keras.Input((side, side, 3), dtype="uint8")
    x = keras.ops.cast(pixels, "float32") / 255
    own = {"small": _small, "paper": _paper}.get(source)
    x, tower = (own(4 * x - 2), None) if own else resnet.build(x, source, stored)
    return keras.Model(pixels, layers.GlobalAveragePooling2D()(x)), tower


class ImageEncoder(keras.layers.Layer):
    """`prepare` is the part that training does not change, so it runs once per picture per run.
    Calling the layer on its result, once per distinct picture of a batch, gives [n, width]."""

    def __init__(
        self, feature: Feature, width: int, stored: keras.Model | Tower | None = None
    ) -> None:
        """With a `stored` CNN or tower, no pretrained weights are fetched."""
        super().__init__(autocast=False)
        assert isinstance(feature, Image)
        self.side = feature.size or _SIDES.get(feature.tower, _PRETRAINED_SIDE)
        if isinstance(stored, keras.Model):
            self.cnn, self.tower = stored, None
        else:
            self.cnn, self.tower = _cnn(feature.tower, self.side, stored)
        self.frozen = feature.tower not in _SIDES and not feature.fine_tune
        if self.frozen:  # setting it to True would also thaw a ResNet's batch norms
            self.cnn.trainable = False
        channels = self.cnn.output.shape[1]
        start = keras.initializers.Constant(_GAIN / channels)
        self.gain = self.add_weight((), start, trainable=False, name="gain")
        self.standardise = layers.BatchNormalization(
            momentum=MOMENTUM, epsilon=1e-5, center=False, scale=False, synchronized=True
        )
        self.project = layers.Dense(width, use_bias=False, kernel_initializer="zeros")
        for layer in (self.standardise, self.project):
            layer.build((None, channels))
        pixels = tf.TensorSpec(self.cnn.input.shape, tf.uint8)
        self.spec = tf.TensorSpec([None, channels]) if self.frozen else pixels
        self.built = True

    def damp(self) -> None:
        """For logs in which pictures say little about pictures that were not trained on."""
        self.gain.assign(self.gain * _DAMPING)

    def from_files(self, files: tf.Tensor) -> tf.Tensor:
        """Decodes and prepares each file's bytes. An empty one gives a black picture."""

        def pixels_of(data: tf.Tensor) -> tf.Tensor:
            black = tf.zeros([self.side, self.side, 3], tf.uint8)
            return tf.cond(data == "", lambda: black, lambda: decode(data, self.side))

        return self.prepare(tf.map_fn(pixels_of, files, fn_output_signature=tf.uint8))

    def prepare(self, pixels: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.cnn(pixels), tf.float32) if self.frozen else pixels

    def call(self, prepared: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Takes pictures, or what the CNN has made of them."""
        x = prepared if len(prepared.shape) == 2 else self.cnn(prepared, training=training)
        x = self.standardise(x, training=training)
        return self.project(x * tf.cast(self.gain, x.dtype))
