"""Metrics of scores, and their standard errors. One that is undefined, as AUC is with one class,
is None."""

from typing import NamedTuple

import numpy as np

Metrics = dict[str, int | float | None]
"""`rows`, and metrics by the keys of TITLES."""

Z = 1.96  # standard errors in half a 95% interval
_FEWEST_GROUPS = 50  # with fewer, the groups are more like fixed kinds of row than a sample
NDCG_AT = 10
NDCG = f"ndcg_at_{NDCG_AT}"
TITLES = {
    "auc": "AUC",
    "gauc": "GAUC",
    NDCG: f"NDCG@{NDCG_AT}",
    "mrr": "MRR",
    "log_loss": "log loss",
    "rig": "gain over a constant",
    "predicted_over_observed": "predicted / observed",
    "calibration_error": "calibration error",
    "rmse": "RMSE",
    "mae": "MAE",
}


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.asarray(logits, np.float64)))


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error."""

    @property
    def margin(self) -> float:
        return Z * self.error


class Ranking:
    """Rows sorted once, whose exact AUC can then be taken under any weights."""

    def __init__(self, label: np.ndarray, score: np.ndarray) -> None:
        order = np.argsort(score)
        clicked = label[order] > 0
        self.clicks, self.others = order[clicked], order[~clicked]
        among, sought = score[self.others], score[self.clicks]
        self._ties = among.searchsorted(sought, "left"), among.searchsorted(sought, "right")

    def beaten(self, weight: np.ndarray) -> tuple[np.ndarray, float]:
        """For each click, the weight of the other rows that score lower, with ties counting half;
        and that of all other rows."""
        below = np.zeros(len(self.others) + 1)
        np.cumsum(weight[self.others], dtype=float, out=below[1:])
        return (below[self._ties[0]] + below[self._ties[1]]) / 2, below[-1]

    def auc(self, weight: np.ndarray) -> float | None:
        beaten, others = self.beaten(weight)
        clicks = weight[self.clicks].astype(float)
        pairs = clicks.sum() * others
        return float((clicks * beaten).sum() / pairs) if pairs else None

    def auc_with_error(self, weight: np.ndarray) -> Estimate:
        """DeLong's error, from the share of the other class that each row outranks."""
        beaten, others = self.beaten(weight)
        clicks = weight[self.clicks]
        left, right = (np.bincount(end, clicks, len(self.others) + 1) for end in self._ties)
        beaten_clicks = (left + right).cumsum()[:-1] / 2
        by_click = mean_with_error(beaten / others, clicks)
        by_other = mean_with_error(beaten_clicks / clicks.sum(), weight[self.others])
        return Estimate(by_click.value, float(np.hypot(by_click.error, by_other.error)))


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float | None:
    return Ranking(label, score).auc(np.ones(len(label)) if weight is None else weight)


def gauc(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> float | None:
    """Exact AUC within each group that has both classes, averaged by impressions."""
    group, rank = (np.unique(column, return_inverse=True)[1] for column in (group, score))
    ranking = Ranking(label, group * len(rank) + rank)
    clicks, others = (np.bincount(group, weight * side) for side in (label > 0, label <= 0))
    both = (clicks > 0) & (others > 0)
    if not both.any():
        return None
    # In this order a click also beats the rows of all earlier groups.
    own_group = group[ranking.clicks]
    beaten = ranking.beaten(weight)[0] - (others.cumsum() - others)[own_group]
    won = np.bincount(own_group, beaten * weight[ranking.clicks], len(both))
    each = won[both] / (clicks * others)[both]
    return float(np.average(each, weights=(clicks + others)[both]))


def relative_auc(value: float | None, baseline: float | None) -> float | None:
    if value is None or baseline is None or baseline == 0.5:
        return None
    return (value - 0.5) / (baseline - 0.5) - 1


def mean(values: np.ndarray, weight: np.ndarray) -> float:
    return float((values * weight.astype(float)).sum() / (weight.sum(dtype=float) or 1))


def mean_with_error(
    values: np.ndarray, weight: np.ndarray, group: np.ndarray | None = None
) -> Estimate:
    """With `group`, the error allows for the rows of a group erring together."""
    centre = mean(values, weight)
    deviations = weight * (values - centre)
    if group is not None:
        deviations = np.bincount(units(group), deviations)
    return Estimate(centre, float(np.linalg.norm(deviations) / (weight.sum(dtype=float) or 1)))


def units(group: np.ndarray) -> np.ndarray:
    """Each row's independent unit: its group, as a user's rows err together, or else itself."""
    groups, unit = np.unique(group, return_inverse=True)
    return unit if len(groups) >= _FEWEST_GROUPS else np.arange(len(group))


def calibration_error(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """The mean gap between predicted and observed rates, over ten bins of equally many rows."""
    bins = np.searchsorted(np.quantile(score, np.arange(1, 10) / 10), score)
    gaps = np.bincount(bins, weight * (score - label))
    return float(np.abs(gaps).sum() / (weight.sum(dtype=float) or 1))
