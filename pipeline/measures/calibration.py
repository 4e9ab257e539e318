"""Platt scaling. It is linear in the logit, so a forest can carry it in its leaves."""

from typing import Any, NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics

# Pulls the slope towards 1 about as hard as a few rows do, which only matters when rows are few.
_SLOPE_PRIOR = 4.0
_LEAST_SLOPE = 0.05
_LUCKY_ERRORS = 3.0  # a slope of so many standard errors is halved
_CLEAR_SHIFT = 2.5  # standard errors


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

    def shrunk(
        self, logits: np.ndarray, label: np.ndarray, rows: float, regression: bool
    ) -> "Calibration":
        """With a flatter slope where so many rows like these could show it by luck.

        The weights were chosen on the rows that the slope was fitted on. With a handful of clicks
        there, an overfitted network often looks the best.
        """
        if not np.ptp(label):
            return self
        signal = self.slope**2 * logits.var(dtype=float)
        noise = label.var(dtype=float)
        squared_errors = rows * (signal / noise if regression else signal * noise)
        kept = squared_errors / (squared_errors + _LUCKY_ERRORS**2)
        return self._replace(slope=max(float(self.slope * kept), _LEAST_SLOPE))

    def with_mean(
        self, mean: float, logits: np.ndarray, weight: np.ndarray, regression: bool
    ) -> "Calibration":
        """With the intercept that gives these rows that mean score."""
        if not weight.any():
            return self
        sloped = self.slope * logits.astype(float)
        if regression:
            return self._replace(intercept=mean - metrics.mean(sloped, weight))
        intercept = self.intercept
        for _ in range(100):
            predicted = metrics.sigmoid(sloped + intercept)
            curvature = metrics.mean(predicted * (1 - predicted), weight) + 1e-12
            step = float(np.clip((metrics.mean(predicted, weight) - mean) / curvature, -1, 1))
            intercept -= step
            if abs(step) < 1e-7:
                break
        return self._replace(intercept=intercept)


def pooled_mean(
    label: np.ndarray,
    weight: np.ndarray,
    expected: float,
    expected_from_rows: float,
    may_differ: bool,
    regression: bool,
) -> float:
    """The mean label to predict, from some rows' labels and the mean that other rows had.

    All rows count alike. If the given rows `may_differ`, as later ones may, they count for more
    as their mean lies further from the expected one than chance explains.
    """
    if not weight.any() or np.ptp(label[weight > 0]) == 0:
        return expected
    observed = metrics.mean(label, weight)
    trust = len(label) / (len(label) + expected_from_rows)
    if may_differ and observed != expected:
        shares = weight / weight.sum(dtype=float)
        variance = (shares**2 * (label - observed) ** 2).sum()
        if not regression:  # a few clicks understate their own spread
            variance = max(variance, (shares**2).sum() * expected * (1 - expected))
        errors = abs(observed - expected) / np.sqrt(variance)
        trust = max(trust, 1 - (_CLEAR_SHIFT / errors) ** 4)
    return float(expected + trust * (observed - expected))


def scores(logits: np.ndarray, regression: bool) -> np.ndarray:
    return np.asarray(logits, np.float64) if regression else metrics.sigmoid(logits)


def validation_loss(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray, regression: bool, calibrate: bool
) -> float:
    """The loss that the logits will have when they are served."""
    if calibrate:
        logits = Calibration.fit(logits, label, weight, regression)(logits)
    return metrics.mean(metrics.row_losses(label, scores(logits, regression), regression), weight)
