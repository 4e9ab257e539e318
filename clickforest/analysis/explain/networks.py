"""Calls a run's networks on rows whose images are given as files. It imports TensorFlow."""

from collections.abc import Callable, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from clickforest.analysis.explain.inputs import ImageFiles
from clickforest.models import image_encoder
from clickforest.models.fields import Tensor
from clickforest.models.network import Batch, batch_of
from clickforest.models.trained import Trained
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED
from clickforest.runtime.errors import UserError
from clickforest.serving.scorer import Scorer

_BATCH_ROWS, _BATCH_IMAGES = 4096, 64


def _from_floats(cnn: keras.Model) -> Callable[[Tensor], Tensor]:
    """The CNN after its first step, a cast from bytes that no gradient passes."""
    # Unless they are told otherwise, the layers that crop and mirror do so at random.
    return partial(keras.Model(cnn.operations[1].output, cnn.output), training=False)


def _in_batches(cnn: Callable[[Tensor], Tensor], pixels: np.ndarray) -> np.ndarray:
    batches = np.split(pixels, range(_BATCH_IMAGES, len(pixels), _BATCH_IMAGES))
    return np.concatenate([cnn(batch.astype(np.float32)) for batch in batches])


class NetworksOnRows:
    """In `encoded`, an image's id is its row's number, so rows mixed from these keep their images.

    `cnns` and `cnn_outputs` are by network, then by image field. A network takes the outputs in
    place of pixels, so that each image passes through each CNN once.
    """

    def __init__(self, trained: Trained, encoded: Encoded, files: ImageFiles) -> None:
        self.trained, self.schema = trained, trained.schema
        self.image_fields = image_encoder.fields_of(self.schema)
        self.encoded = encoded._replace(ids=encoded.ids.copy())
        self.pixels = []
        encoders = [network.image_encoders for network in trained.networks]
        for field, encoder in zip(self.image_fields, encoders[0], strict=True):
            own, side = files[field.name], encoder.side
            decoded = {data: image_encoder.decode(data, side) for data in set(own) if data}
            blank = np.zeros((side, side, 3), np.uint8)
            self.pixels.append(np.stack([decoded.get(data, blank) for data in own]))
            ids = np.array([RESERVED + row if data else MISSING for row, data in enumerate(own)])
            self.encoded.ids[:, field.slot] = self.schema.block(field.name).first + ids
        self.cnns = [[_from_floats(encoder.cnn) for encoder in own] for own in encoders]
        self.cnn_outputs = [list(map(_in_batches, cnns, self.pixels)) for cnns in self.cnns]

    def batch(self, rows: Encoded, cnn_outputs: Sequence[Tensor], start: int = 0) -> Batch:
        """`cnn_outputs` are one network's, for the images of the rows from `start` on."""
        images = []
        for field, outputs in zip(self.image_fields, cnn_outputs, strict=True):
            first = self.schema.block(field.name).first + RESERVED + start
            images.append((outputs, (rows.ids[:, field.slot] - first).clip(-1)))
        return tf.nest.map_structure(tf.convert_to_tensor, batch_of(rows) | {"pictures": images})

    def logit(self, rows: Encoded, outputs: Sequence[Sequence[Tensor]], start: int = 0) -> Tensor:
        """[rows]: the calibrated mean of the networks' logits, given their CNNs' outputs."""
        each = [
            network.call(self.batch(rows, own, start))
            for network, own in zip(self.trained.networks, outputs, strict=True)
        ]
        return self.trained.calibrated_logit([tf.cast(logits, tf.float64) for logits in each])

    def logits(self, rows: Encoded) -> np.ndarray:
        starts = range(0, len(rows.ids), _BATCH_ROWS)
        batches = (rows.take(slice(start, start + _BATCH_ROWS)) for start in starts)
        logits = np.concatenate([self.logit(batch, self.cnn_outputs) for batch in batches])
        return self.trained.with_counts(logits, rows)

    def check_exported_as(self, scorer: Scorer, served: np.ndarray) -> None:
        """A SavedModel is explained through its networks, so they must give its scores."""
        scores = scorer.manifest.task.link(self.logits(self.encoded))
        gap = np.abs(scores - served).max() / max(np.abs(scores).max(), 1)
        if self.schema.blocks != scorer.schema.blocks or gap > 1e-4:
            raise UserError(
                f"{scorer.folder} was not exported from the run's present network; "
                "`clickforest train` exports that"
            )
