"""What is predicted, a click or a number: its link, its loss, its calibration and its metrics."""

from typing import ClassVar, NamedTuple

import numpy as np

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.metrics import NDCG, NDCG_AT, Metrics
from clickforest.pipeline.measures.ranked_lists import RankedLists

LEAST_SLOPE = 0.05
# Pulls the slope towards 1 about as hard as a few rows do, which only matters when rows are few.
_SLOPE_PRIOR = 4.0
_MOST_STEPS, _SMALL_STEP = 100, 1e-7


class Calibration(NamedTuple):
    """Platt scaling. It is linear in the logit, so a forest can carry it in its leaves."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + self.intercept


class Task:
    """A model gives logits, and `link` makes scores of them. In regression the two are equal."""

    name: ClassVar[str]
    has_classes: ClassVar[bool]
    """Whether labels are 0 and 1, so that scores are rates and AUC has a meaning."""
    activation: ClassVar[str]
    """The link, as Keras names it."""
    losses: ClassVar[tuple[str, ...]]
    """What `train.loss` may be, the default first."""
    loss_title: ClassVar[str]
    logit_title: ClassVar[str]
    main_metrics: ClassVar[tuple[str, ...]]
    loss_metric: ClassVar[str]
    """Keys of `summarize`: those that a table shows, and the one that rises with the loss."""
    lightgbm_objective: ClassVar[str]
    """For targets that are scores or labels."""
    model_file_objective: ClassVar[str]
    largest_step: ClassVar[float]
    """Of Newton's method, which overshoots where the link is flat."""

    def link(self, logits: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        """The link's slope where it gives these scores."""
        raise NotImplementedError

    def unit(self, deviation: float) -> float:
        """The size of a typical logit, for labels of that standard deviation."""
        raise NotImplementedError

    def row_losses(self, label: np.ndarray, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def summarize(
        self,
        label: np.ndarray,
        scores: np.ndarray,
        weight: np.ndarray,
        group: np.ndarray | None = None,
    ) -> Metrics:
        raise NotImplementedError

    def within_groups(
        self, label: np.ndarray, scores: np.ndarray, weight: np.ndarray, group: np.ndarray | None
    ) -> Metrics:
        """The metrics of the order of each group's rows. There are none without groups."""
        if group is None:
            return {}
        lists = RankedLists(label, scores, weight, group)
        if not self.has_classes:
            return {NDCG: lists.ndcg(NDCG_AT)}
        gauc = metrics.gauc(label, scores, weight, group)
        return {"gauc": gauc, NDCG: lists.ndcg(NDCG_AT), "mrr": lists.mrr()}

    def loss(self, label: np.ndarray, scores: np.ndarray, weight: np.ndarray) -> float:
        return metrics.mean(self.row_losses(label, scores), weight)

    def auc(self, label: np.ndarray, scores: np.ndarray, weight: np.ndarray) -> float | None:
        return metrics.auc(label, scores, weight) if self.has_classes else None

    def validation_loss(
        self, logits: np.ndarray, label: np.ndarray, weight: np.ndarray, calibrate: bool
    ) -> float:
        if calibrate:
            logits = self.calibration(logits, label, weight)(logits)
        return self.loss(label, self.link(logits), weight)

    def calibration(self, logits: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Calibration:
        """Afterwards the predicted total equals the observed one. Ranking is never reversed."""
        if not weight.any() or np.ptp(label[weight > 0]) == 0:
            return Calibration()
        weight = weight / weight.mean(dtype=float)
        centre = metrics.mean(logits, weight)
        unit = self.unit(float(label.std()))
        x = (logits.astype(float) - centre) / unit
        theta = np.array([1.0, centre / unit])
        for _ in range(_MOST_STEPS):
            predicted = self.link(theta[0] * x + theta[1])
            error = weight * (predicted - label / unit)
            curve = weight * (self.curvature(predicted) + 1e-9)
            gradient = np.array([(error * x).sum() + _SLOPE_PRIOR * (theta[0] - 1), error.sum()])
            mixed = (curve * x).sum()
            hessian = [[(curve * x * x).sum() + _SLOPE_PRIOR, mixed], [mixed, curve.sum()]]
            step = np.linalg.solve(hessian, gradient)
            if theta[0] - step[0] < LEAST_SLOPE:
                step = np.array([theta[0] - LEAST_SLOPE, gradient[1] / curve.sum()])
            size = np.abs(step).max()
            theta -= step / max(1, size / self.largest_step)
            if size < _SMALL_STEP:
                break
        return Calibration(float(theta[0]), float(theta[1] * unit - theta[0] * centre))

    def with_mean(
        self, slope: float, mean: float, logits: np.ndarray, weight: np.ndarray
    ) -> Calibration:
        """The calibration with that slope which gives these rows that mean score."""
        sloped = slope * logits.astype(float)
        intercept = float(self.inverse_link(np.array(mean))) - metrics.mean(sloped, weight)
        for _ in range(_MOST_STEPS if weight.any() else 0):
            predicted = self.link(sloped + intercept)
            curvature = metrics.mean(self.curvature(predicted), weight) + 1e-12
            step = (metrics.mean(predicted, weight) - mean) / curvature
            intercept -= step / max(1, abs(step) / self.largest_step)
            if abs(step) < _SMALL_STEP:
                break
        return Calibration(slope, intercept)


class Click(Task):
    name, has_classes, activation = "click", True, "sigmoid"
    losses, loss_title = ("log", "squared", "power"), "log loss"
    main_metrics, loss_metric = ("auc", "gauc", NDCG, "mrr", "log_loss"), "log_loss"
    lightgbm_objective, model_file_objective = "cross_entropy", "binary sigmoid:1"
    largest_step = 1.0
    logit_title = "logit"

    def link(self, logits: np.ndarray) -> np.ndarray:
        return metrics.sigmoid(logits)

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.clip(1e-300, 1 - 1e-16)
        return np.log(scores) - np.log1p(-scores)

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        return scores * (1 - scores)

    def unit(self, deviation: float) -> float:
        return 1.0

    def row_losses(self, label: np.ndarray, scores: np.ndarray) -> np.ndarray:
        scores = np.asarray(scores, np.float64)
        return -np.log(np.where(label > 0, scores, 1 - scores).clip(1e-15))

    def summarize(
        self,
        label: np.ndarray,
        scores: np.ndarray,
        weight: np.ndarray,
        group: np.ndarray | None = None,
    ) -> Metrics:
        loss, rate = self.loss(label, scores, weight), metrics.mean(label, weight)
        entropy = self.loss(label, np.full(len(label), rate), weight)
        return {
            "rows": len(label),
            "auc": metrics.auc(label, scores, weight),
            **self.within_groups(label, scores, weight, group),
            "log_loss": loss,
            "rmse": REGRESSION.loss(label, scores, weight) ** 0.5,
            "rig": 1 - loss / entropy if 0 < rate < 1 else None,
            "predicted_over_observed": metrics.mean(scores, weight) / rate if rate else None,
            "calibration_error": metrics.calibration_error(label, scores, weight),
        }


class Regression(Task):
    name, has_classes, activation = "regression", False, "linear"
    losses, loss_title = ("squared", "power"), "squared error"
    main_metrics, loss_metric = ("rmse", "mae", NDCG), "rmse"
    lightgbm_objective = model_file_objective = "regression"
    largest_step = np.inf
    logit_title = "prediction"

    def link(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(logits, np.float64)

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)

    def unit(self, deviation: float) -> float:
        return deviation or 1.0

    def row_losses(self, label: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (np.asarray(scores, np.float64) - label) ** 2

    def summarize(
        self,
        label: np.ndarray,
        scores: np.ndarray,
        weight: np.ndarray,
        group: np.ndarray | None = None,
    ) -> Metrics:
        return {
            "rows": len(label),
            "rmse": self.loss(label, scores, weight) ** 0.5,
            "mae": metrics.mean(np.abs(scores - label), weight),
            **self.within_groups(label, scores, weight, group),
        }


CLICK, REGRESSION = Click(), Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLICK, REGRESSION)}
