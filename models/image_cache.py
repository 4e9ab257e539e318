"""The pictures of a records folder, decoded once, and batches that carry them."""

import functools
import itertools
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf

from clickforest.models import image_encoder
from clickforest.models.network import Network, batch_of
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values import images
from clickforest.runtime import progress

_AT_ONCE = 64


def _prepared(records: Records, name: str, encoder: image_encoder.ImageEncoder) -> np.ndarray:
    """Every picture after `prepare`, kept on disk as they may not fit in memory."""
    first, size, _ = records.schema.block(name)
    shape = (max(size - RESERVED, 1), *encoder.spec.shape[1:])
    with tempfile.TemporaryFile() as file:
        bank = np.memmap(file, encoder.spec.dtype.as_numpy_dtype, "w+", shape=shape)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def prepare(data: Any) -> Any:
        decode = functools.partial(image_encoder.decode, side=encoder.side)
        return encoder.prepare(tf.map_fn(decode, data, fn_output_signature=tf.uint8))

    stored = images.stored(images.store_path(records.folder, first))
    with progress.stage(f"Decoding {name}", size - RESERVED) as advance:
        for start in range(0, size - RESERVED, _AT_ONCE):
            some = list(itertools.islice(stored, _AT_ONCE))
            bank[start : start + len(some)] = prepare(tf.constant(some))
            advance(len(some))
    return bank


class ImageCache:
    """Networks on the same records can share one."""

    def __init__(self, records: Records, network: Network) -> None:
        self.schema, self.fields = records.schema, image_encoder.fields_of(records.schema)
        self.banks = [
            _prepared(records, field.name, encoder)
            for field, encoder in zip(self.fields, network.image_encoders, strict=True)
        ]

    def batch(self, encoded: Encoded) -> dict[str, Any]:
        pictures = []
        for field, bank in zip(self.fields, self.banks, strict=True):
            numbers = encoded.ids[:, field.slot] - (self.schema.block(field.name).first + RESERVED)
            # Never empty: batch statistics of no pictures would be NaN.
            needed, shown = np.unique(numbers.clip(0), return_inverse=True)
            pictures.append(
                (np.asarray(bank[needed]), np.where(numbers < 0, -1, shown).astype("i4"))
            )
        return batch_of(encoded) | {"pictures": pictures}
