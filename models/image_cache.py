"""Decoded pictures by id, shared by the networks of one run."""

import itertools
import tempfile

import numpy as np
import tensorflow as tf

from clickforest.models.image_encoder import ImageEncoder
from clickforest.models.network import Batch, Network, batch_of
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values import images
from clickforest.runtime import progress

_AT_ONCE = 64


def _prepare_all(records: Records, name: str, encoder: ImageEncoder) -> np.ndarray:
    """Every picture after `prepare`, kept on disk as they may not fit in memory."""
    first, size, _ = records.schema.block(name)
    shape = (max(size - RESERVED, 1), *encoder.spec.shape[1:])
    with tempfile.TemporaryFile() as file:
        prepared = np.memmap(file, encoder.spec.dtype.as_numpy_dtype, "w+", shape=shape)
    prepare = tf.function(encoder.from_files, [tf.TensorSpec([None], tf.string)])
    stored = images.stored(images.store_path(records.folder, first))
    with progress.stage(f"Decoding {name}", size - RESERVED) as advance:
        for start in range(0, size - RESERVED, _AT_ONCE):
            files = list(itertools.islice(stored, _AT_ONCE))
            prepared[start : start + len(files)] = prepare(tf.constant(files))
            advance(len(files))
    return prepared


class ImageCache:
    def __init__(self, records: Records, network: Network) -> None:
        self.schema = records.schema
        self.prepared = {
            field.name: _prepare_all(records, field.name, encoder)
            for field, encoder in network.image_fields()
        }

    def batch(self, encoded: Encoded) -> Batch:
        """The rows as a network takes them, with the pictures that they show."""
        return batch_of(encoded) | {"pictures": self.pictures(encoded)}

    def pictures(self, encoded: Encoded) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
        """A batch's `pictures`."""
        pictures = []
        for name, prepared in self.prepared.items():
            ids = encoded.ids[:, self.schema.fields[name].slot]
            numbers = ids - (self.schema.block(name).first + RESERVED)
            # Never empty: batch statistics of no pictures would be NaN.
            needed, shown = np.unique(numbers.clip(0), return_inverse=True)
            shown = np.where(numbers < 0, -1, shown).astype(np.int32)
            pictures.append((np.asarray(prepared[needed]), shown))
        return tuple(pictures)
