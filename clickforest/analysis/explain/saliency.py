"""Saliency maps: the gradient of a row's logit at each pixel of its images."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from clickforest.analysis.explain.explanation import Saliency
from clickforest.analysis.explain.inputs import ImageFiles, InputRows
from clickforest.analysis.explain.networks import NetworksOnRows

_BATCH_ROWS = 16


def _gradients(networks: NetworksOnRows, start: int) -> list[np.ndarray]:
    """For each image field [rows, side, side], for one batch of rows."""
    rows = slice(start, start + _BATCH_ROWS)
    pixels = [tf.constant(images[rows], tf.float32) for images in networks.pixels]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(pixels)
        outputs = [[cnn(x) for cnn, x in zip(own, pixels, strict=True)] for own in networks.cnns]
        logit = networks.logit(networks.encoded.take(rows), outputs, start)
    gradients = tape.gradient(logit, pixels, unconnected_gradients="zero")
    return [np.abs(gradient).max(axis=3) for gradient in gradients]


def maps(networks: NetworksOnRows, rows: InputRows, files: ImageFiles) -> Iterator[Saliency]:
    if not networks.image_fields:
        return
    batches = [_gradients(networks, start) for start in range(0, len(rows.cells), _BATCH_ROWS)]
    for number, field in enumerate(networks.image_fields):
        heat = np.concatenate([batch[number] for batch in batches])
        for i, row in enumerate(rows.positions.tolist()):
            if files[field.name][i]:
                yield Saliency(row, field.name, networks.pixels[number][i], heat[i])
