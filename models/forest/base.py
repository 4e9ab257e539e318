"""Fits the stack's last columns: the squared projections, and the linear base over everything."""

import numpy as np

from clickforest.models.adam import adam
from clickforest.models.forest.distillation import DistillationSet
from clickforest.pipeline.measures import metrics
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.stack import Stack

_BATCH, _MOST_STEPS, _MOST_EPOCHS, _RATE = 256, 8000, 30, 0.004
_CLOSE_ENOUGH = 0.03  # the share of the logits' variance that may be left to the trees


def _ridge(x: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Ridge regression of the network's logits on all columns but the last."""
    mean = metrics.mean(target, weight)
    centre = (weight / weight.sum()).astype(np.float32) @ x
    gram, moment = np.zeros((x.shape[1],) * 2), np.zeros(x.shape[1])
    for start in range(0, len(x), 8192):
        rows = slice(start, start + 8192)
        root = np.sqrt(weight[rows]).astype(np.float32)
        block = x[rows] - centre
        block *= root[:, None]
        gram += block.T @ block
        moment += block.T @ ((target[rows] - mean) * root).astype(np.float32)
    ridge = np.diag(gram) * (1e-4 + x.shape[1] / len(x) * 1e-2) + 1e-9 * weight.sum()
    coefficients = np.linalg.solve(gram + np.diag(ridge), moment)
    coefficients[-1] = mean - centre[:-1] @ coefficients[:-1]
    return coefficients.astype(np.float32)


def _projections(x: np.ndarray, training_set: DistillationSet, count: int, seed: int) -> np.ndarray:
    """Adam on base + linear + sum of c * projection^2, over columns standardised in place."""
    random, columns = np.random.default_rng(seed), x.shape[1] - 1
    some = x[random.integers(len(x), size=8192), :-1]
    centre = some.mean(axis=0)
    spread = np.where(np.ptp(some, axis=0), some.std(axis=0), np.inf)
    x[:, :-1] -= centre
    x[:, :-1] /= spread
    unit = training_set.task.unit(float(training_set.logits.std()))
    # Rows: the columns, an intercept, and c. The last column is the linear part.
    w = np.zeros((columns + 2, count + 1), np.float32)
    w[:columns, :count] = random.normal(0, 0.5 / columns**0.5, (columns, count))
    w[-1, :count] = 0.05 * (-1) ** np.arange(count)
    gradient, *moments = np.zeros((3, *w.shape), np.float32)
    steps = min(_MOST_STEPS, _MOST_EPOCHS * len(x) // _BATCH + 1)
    for step in range(1, steps + 1):
        rows = random.integers(len(x), size=_BATCH)
        batch = x[rows]
        z = batch[:, :-1]
        h = z @ w[:-2] + w[-2]
        error = training_set.error(batch[:, -1] + unit * (h * h @ w[-1] + h[:, -1]), rows) / unit
        by_h = error[:, None] * 2 * h * w[-1]
        by_h[:, -1] = error
        gradient[:-2], gradient[-2] = z.T @ by_h, by_h.sum(axis=0)
        gradient[-1, :count] = error @ h[:, :count] ** 2
        direction, scale, moments = adam(gradient, moments, step)
        w -= _RATE * (1 - step / steps) * direction / scale
    coefficients = w[:-2, :count] / spread[:, None]
    return np.vstack([coefficients, w[-2, :count] - centre @ coefficients]).astype(np.float32)


def fit(
    stack: Stack, training_set: DistillationSet, squares: int, seed: int
) -> tuple[Stack, np.ndarray]:
    """The fitted stack, and its columns for the training set's rows."""
    scores, logits = training_set.scores, training_set.logits
    curvature = training_set.weight * training_set.task.curvature(scores) + 1e-12

    def with_base(stack: Stack) -> tuple[Stack, np.ndarray]:
        x = stack.embed(training_set.rows)
        base = _ridge(x, logits, curvature)
        x[:, -1] = x[:, :-1] @ base[:-1] + base[-1]
        return stack._replace(base=frozen(base)), x

    stack, x = with_base(stack)
    residual = metrics.mean((x[:, -1] - logits) ** 2, curvature)
    variance = metrics.mean((logits - metrics.mean(logits, curvature)) ** 2, curvature)
    if not squares or residual <= _CLOSE_ENOUGH * variance + 1e-12:
        return stack, x
    projections = _projections(x, training_set, squares, seed)
    del x
    return with_base(stack.fitted(projections, np.zeros(len(stack.base) + squares, np.float32)))
