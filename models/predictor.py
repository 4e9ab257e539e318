"""Runs a network over encoded rows."""

import numpy as np
import tensorflow as tf

from clickforest.models.image_cache import ImageCache
from clickforest.models.network import Network
from clickforest.pipeline.encoding.encoded import Encoded

_ROWS = 2048


class Predictor:
    def __init__(self, network: Network, image_cache: ImageCache) -> None:
        self.network, self.image_cache = network, image_cache
        self._forward = tf.function(network.call, [network.batch_spec()], autograph=False)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        """[rows, tasks] of logits, before calibration."""
        chunks = (encoded.take(slice(i, i + _ROWS)) for i in range(0, len(encoded.ids), _ROWS))
        batches = map(self.image_cache.batch, chunks)
        none = np.zeros((0, self.network.labels), np.float32)
        return np.concatenate([none, *(self._forward(batch).numpy() for batch in batches)])
