"""Platt scaling. It is linear in the logit, so a forest can carry it in its leaves."""

from typing import Any, NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics

# Pulls the slope towards 1 about as hard as a few rows do, which only matters when rows are few.
_SLOPE_PRIOR = 4.0
_LEAST_SLOPE = 0.05


class Calibration(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, logits: Any) -> Any:
        return self.slope * logits + self.intercept

    @classmethod
    def fit(
        cls, logits: np.ndarray, label: np.ndarray, weight: np.ndarray, regression: bool
    ) -> "Calibration":
        """Afterwards the predicted total equals the observed one. Ranking is never reversed."""
        if not weight.any() or np.ptp(label[weight > 0]) == 0:
            return cls()
        weight = weight / weight.mean(dtype=float)
        centre = metrics.mean(logits, weight)
        unit = float(label.std()) if regression else 1.0
        x, y = (logits.astype(float) - centre) / unit, label / unit
        theta = np.array([1.0, centre / unit])
        for _ in range(100):
            z = theta[0] * x + theta[1]
            p = z if regression else metrics.sigmoid(z)
            error, curve = weight * (p - y), weight * (1 if regression else p * (1 - p) + 1e-9)
            gradient = np.array([(error * x).sum() + _SLOPE_PRIOR * (theta[0] - 1), error.sum()])
            mixed = (curve * x).sum()
            hessian = [[(curve * x * x).sum() + _SLOPE_PRIOR, mixed], [mixed, curve.sum()]]
            step = np.linalg.solve(hessian, gradient)
            if theta[0] - step[0] < _LEAST_SLOPE:
                step = np.array([theta[0] - _LEAST_SLOPE, gradient[1] / curve.sum()])
            theta -= step if regression else step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-7:
                break
        return cls(float(theta[0]), float(theta[1] * unit - theta[0] * centre))


def scores(logits: np.ndarray, regression: bool) -> np.ndarray:
    return np.asarray(logits, np.float64) if regression else metrics.sigmoid(logits)


def validation_loss(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, regression: bool, calibrate: bool
) -> float:
    """The loss that the logits will have when they are served."""
    if calibrate:
        logits = Calibration.fit(logits, label, weight, regression)(logits)
    return metrics.mean(metrics.row_losses(label, scores(logits, regression), regression), weight)
