"""The pictures of a records folder, decoded once, and batches that carry them."""

import functools
import itertools
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf

from clickforest.models import towers
from clickforest.models.network import Network, batch_of
from clickforest.pipeline import progress
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.lexicon import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values import images

_AT_ONCE = 64


def _prepared(records: Records, name: str, tower: towers.Tower) -> np.ndarray:
    """Every picture after `Tower.prepare`. They are kept on disk, as they may not fit in memory."""
    first, size, _ = records.schema.block(name)
    shape = (max(size - RESERVED, 1), *tower.spec.shape[1:])
    with tempfile.TemporaryFile() as file:
        bank = np.memmap(file, tower.spec.dtype.as_numpy_dtype, "w+", shape=shape)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def prepare(data: Any) -> Any:
        decode = functools.partial(towers.decode, side=tower.side)
        return tower.prepare(tf.map_fn(decode, data, fn_output_signature=tf.uint8))

    stored = images.stored(images.store_path(records.folder, first))
    with progress.stage(f"Decoding {name}", size - RESERVED) as advance:
        for start in range(0, size - RESERVED, _AT_ONCE):
            some = list(itertools.islice(stored, _AT_ONCE))
            bank[start : start + len(some)] = prepare(tf.constant(some))
            advance(len(some))
    return bank


class Gallery:
    """Networks on the same records can share one."""

    def __init__(self, records: Records, network: Network) -> None:
        self.schema, self.fields = records.schema, towers.of(records.schema)
        self.banks = [
            _prepared(records, field.name, tower)
            for field, tower in zip(self.fields, network.towers, strict=True)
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
