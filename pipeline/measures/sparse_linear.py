"""A linear model of the labels that needs no tuning, whether few columns matter or all.

Each coefficient is zero, or drawn from a normal distribution: a spike-and-slab prior, fitted by
coordinate ascent on a variational bound (Carbonetto and Stephens, 2012). The share that is not
zero and their spread are estimated along the way. Newton steps carry it over to the log loss.
"""

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.runtime.jit import compiled

_NEWTON_STEPS, _SWEEPS = 5, 60
_STEP_SIZES = (1, 0.5, 0.2, 0.05)
_LEAST_SPREAD = 0.1  # a nearly constant column must not get a huge coefficient


@compiled
def _posterior_means(gram: np.ndarray, moment: np.ndarray, means: np.ndarray) -> None:
    """Improves `means` in place, for the log-likelihood `moment @ b - b @ gram @ b / 2`."""
    share, variance, left = 0.5, 0.05, moment.copy()
    for j in range(len(means)):
        left -= gram[j] * means[j]
    for _ in range(_SWEEPS):
        # One imagined coefficient keeps both estimates away from zero.
        included, squares = 1.0, 0.05
        for j in range(len(means)):
            spread = 1 / (gram[j, j] + 1 / variance)
            centre = spread * (left[j] + gram[j, j] * means[j])
            log_odds = np.log(share / (1 - share) * np.sqrt(spread / variance))
            chance = 1 / (1 + np.exp(-log_odds - centre**2 / spread / 2))
            left -= gram[j] * (chance * centre - means[j])
            means[j] = chance * centre
            included += chance
            squares += chance * (centre**2 + spread)
        share, variance = included / (len(means) + 2), squares / included


def logits(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return x @ coefficients[:-1].astype(np.float32) + coefficients[-1]


def fit(x: np.ndarray, label: np.ndarray, weight: np.ndarray, task: Task) -> np.ndarray:
    """The coefficients on the columns of `x`, then the intercept."""

    def loss_of(coefficients: np.ndarray) -> float:
        return task.loss(label, task.link(logits(x, coefficients)), weight)

    fitted = np.zeros(x.shape[1] + 1)
    fitted[-1] = task.inverse_link(np.array(metrics.mean(label, weight) if weight.any() else 0.5))
    for _ in range(_NEWTON_STEPS if np.ptp(label) and weight.any() else 0):
        step = _newton_target(x, label, weight, task, fitted) - fitted
        # With rare clicks, a whole step can overshoot by far.
        fitted = min((fitted + size * step for size in _STEP_SIZES), key=loss_of)
    return fitted


def _newton_target(
    x: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    task: Task,
    fitted: np.ndarray,
) -> np.ndarray:
    """The best coefficients if the loss were quadratic around the `fitted` ones."""
    unit, spread = task.unit(float(label.std())), x.std(axis=0).clip(_LEAST_SPREAD)
    present = logits(x, fitted)
    scores = task.link(present)
    curvature = task.curvature(scores).clip(1e-6)
    target = (present + (label - scores) / curvature) / unit
    noise = 1 if task.has_classes else task.loss(label, scores, weight) / unit**2 + 1e-9
    precision = weight * curvature / noise
    centre = (precision / precision.sum()).astype(np.float32) @ x
    level, root = metrics.mean(target, precision), np.sqrt(precision).astype(np.float32)
    scaled = (x - centre) * root[:, None] / spread
    moment = scaled.T @ ((target - level) * root).astype(np.float32)
    means = fitted[:-1] * spread / unit
    _posterior_means((scaled.T @ scaled).astype(float), moment.astype(float), means)
    coefficients = means * unit / spread
    return np.append(coefficients, level * unit - centre @ coefficients)
