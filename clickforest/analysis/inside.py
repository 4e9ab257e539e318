"""A look inside a run's networks: logits, attention over histories, and saliency of pictures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import image_encoder
from clickforest.models.fields import attended
from clickforest.models.layers.attention import HistoryAttention
from clickforest.models.network import batch_of
from clickforest.models.trained import Trained
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED

_ROWS, _PICTURES = 4096, 16


def _from_floats(cnn: keras.Model) -> Callable[[Any], Any]:
    """The CNN after its first step, a cast from bytes that no gradient passes."""
    # Unless they are told otherwise, the layers that crop and mirror do so at random.
    return partial(keras.Model(cnn.operations[1].output, cnn.output), training=False)


class Inside:
    def __init__(self, folder: Path) -> None:
        self.trained = Trained.load(folder)
        self.schema, self.networks = self.trained.schema, self.trained.networks
        self.fields = image_encoder.fields_of(self.schema)
        self.pixels: list[np.ndarray] = []
        self._cnns = [
            [_from_floats(tower.cnn) for tower in n.image_encoders] for n in self.networks
        ]
        self._seen: list[list[np.ndarray]] = []
        """Each CNN's output, which a tower takes in place of pixels, so a picture is seen once."""

    def show(self, encoded: Encoded, pictures: Mapping[str, Sequence[bytes]]) -> Encoded:
        """Takes each row's pictures, and gives the rows with ids that lead to them."""
        ids, self.pixels = encoded.ids.copy(), []
        for field, tower in zip(self.fields, self.networks[0].image_encoders, strict=True):
            given, blank = pictures[field.name], np.zeros((tower.side, tower.side, 3), np.uint8)
            decoded = {data: image_encoder.decode(data, tower.side) for data in set(given) if data}
            self.pixels.append(np.stack([decoded.get(data, blank) for data in given]))
            local = [RESERVED + row if data else MISSING for row, data in enumerate(given)]
            ids[:, field.slot] = self.schema.block(field.name).first + np.array(local)
        self._seen = [
            [
                np.concatenate([cnn(x[i : i + 64].astype("f4")) for i in range(0, len(x), 64)])
                for cnn, x in zip(cnns, self.pixels, strict=True)
            ]
            for cnns in self._cnns
        ]
        return encoded._replace(ids=ids)

    def _batch(self, encoded: Encoded, seen: Sequence[Any], start: int = 0) -> dict[str, Any]:
        shown = [
            (encoded.ids[:, f.slot] - self.schema.block(f.name).first - RESERVED - start).clip(-1)
            for f in self.fields
        ]
        batch = batch_of(encoded) | {"pictures": list(zip(seen, shown, strict=True))}
        return tf.nest.map_structure(tf.convert_to_tensor, batch)

    def _logit(self, encoded: Encoded, seen: Sequence[Sequence[Any]], start: int = 0) -> Any:
        each = [
            network.call(self._batch(encoded, own, start))
            for network, own in zip(self.networks, seen, strict=True)
        ]
        return self.trained.calibration(tf.reduce_mean(tf.cast(each, tf.float64), 0))

    def logits(self, encoded: Encoded) -> np.ndarray:
        parts = (encoded.take(slice(i, i + _ROWS)) for i in range(0, len(encoded.ids), _ROWS))
        return np.concatenate([self._logit(part, self._seen) for part in parts])

    def attention(self, encoded: Encoded) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each timeline's names and its events' weights, in the first network that has any."""
        for network, seen in zip(self.networks, self._seen, strict=True):
            body = network.body
            if layers := [layer for layer in body.layers if isinstance(layer, HistoryAttention)]:
                outputs = [body.outputs[0], *(layer.output[1] for layer in layers)]
                inputs = network.body_inputs(self._batch(encoded, seen))
                _, *found = keras.Model(body.input, outputs)(inputs, training=False)
                timelines = {f"items{i}": names for i, names in enumerate(attended(self.schema))}
                for layer, weights in zip(layers, found, strict=True):
                    if names := timelines.get(layer.input[0].name):
                        yield names, weights.numpy()
                return

    def saliency(self, encoded: Encoded) -> list[np.ndarray]:
        """For each image field [rows, side, side]: the logit's largest absolute gradient over a
        pixel's channels. `encoded` are the first rows of those that `show` gave."""
        maps, count = [], len(encoded.ids)
        for start in range(0, count if self.fields else 0, _PICTURES):
            rows = slice(start, min(start + _PICTURES, count))
            pixels = [tf.constant(x[rows], tf.float32) for x in self.pixels]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(pixels)
                seen = [[c(x) for c, x in zip(cnns, pixels, strict=True)] for cnns in self._cnns]
                logit = self._logit(encoded.take(rows), seen, start)
            gradients = tape.gradient(logit, pixels, unconnected_gradients="zero")
            maps.append([np.abs(gradient).max(axis=3) for gradient in gradients])
        return [np.concatenate(parts) for parts in zip(*maps, strict=True)]
