"""One hidden layer that corrects a linear model. It is so small that NumPy trains it in a second.

It is one float32 array [columns + 2, UNITS]: the weights, the biases and the output weights.
"""

from collections.abc import Iterator

import numpy as np

from clickforest.models.adam import adam
from clickforest.models.matrix import Matrix
from clickforest.pipeline.measures.task import Task
from clickforest.serving.forest.simd.vectors import WIDTH

UNITS = WIDTH
"""One vector of the forest's kernels."""

_BATCH_ROWS, _FEWEST_BATCHES = 256, 20
_RATE, _L2, _AVERAGING = 2e-3, 1e-4, 0.01
_ROWS_IN_ALL, _EPOCHS = 500_000, (6, 30)
_LEAST_SPREAD = 0.3


def correction(layer: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.maximum(x @ layer[:-2] + layer[-2], 0) @ layer[-1]


def epochs(rows: Matrix, task: Task, seed: int) -> Iterator[np.ndarray]:
    """The layer before training, when it corrects nothing, and after each pass over the rows."""
    random, (count, columns) = np.random.default_rng(seed), rows.x.shape
    centre, spread = rows.x.mean(axis=0), rows.x.std(axis=0).clip(_LEAST_SPREAD)
    x, unit = (rows.x - centre) / spread, task.unit(float(rows.target.std())) or 1.0

    def for_raw_columns(layer: np.ndarray) -> np.ndarray:
        weights = layer[:-2] / spread[:, None]
        return np.vstack([weights, layer[-2] - centre @ weights, layer[-1] * unit], dtype="float32")

    def gradient(layer: np.ndarray, batch: np.ndarray) -> np.ndarray:
        inputs = x[batch]
        hidden = np.maximum(inputs @ layer[:-2] + layer[-2], 0)
        scores = task.link(rows.start[batch] + unit * (hidden @ layer[-1]))
        error = (scores - rows.target[batch]) * rows.weight[batch] / (unit * len(batch))
        error = error.astype(np.float32)
        back = np.outer(error, layer[-1]) * (hidden > 0)
        return np.vstack([inputs.T @ back, back.sum(axis=0), error @ hidden]) + _L2 * layer

    layer = np.zeros((columns + 2, UNITS), np.float32)
    layer[:-2] = random.normal(0, max(columns, 1) ** -0.5, (columns, UNITS))
    average, moments, step = layer.copy(), [0 * layer, 0 * layer], 0
    yield for_raw_columns(average)
    batches = min(max(count // _BATCH_ROWS, _FEWEST_BATCHES), count)
    for _ in range(int(np.clip(_ROWS_IN_ALL // count, *_EPOCHS))):
        for batch in np.array_split(random.permutation(count), batches):
            step += 1
            direction, scale, moments = adam(gradient(layer, batch), moments, step)
            layer -= _RATE * direction / scale
            average += _AVERAGING * (layer - average)
        yield for_raw_columns(average)
