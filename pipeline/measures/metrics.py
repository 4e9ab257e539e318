"""How good scores are. A figure that is undefined, as AUC is with one class, is None."""

import numpy as np

Metrics = dict[str, int | float | None]
"""`rows`, and figures by the keys of TITLES."""

_FEWEST_GROUPS = 50  # with fewer, the groups are more like fixed kinds of row than a sample
TITLES = {
    "auc": "AUC",
    "gauc": "GAUC",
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
        (beaten, others), clicks = self.beaten(weight), weight[self.clicks].astype(float)
        pairs = clicks.sum() * others
        return float((clicks * beaten).sum() / pairs) if pairs else None


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float | None:
    return Ranking(label, score).auc(np.ones(len(label)) if weight is None else weight)


def gauc(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> float | None:
    """Exact AUC within each group that has both classes, averaged by impressions."""
    group, rank = (np.unique(column, return_inverse=True)[1] for column in (group, score))
    ranking, won = Ranking(label, group * len(rank) + rank), np.zeros(len(rank))
    p, n = (np.bincount(group, weight * side) for side in (label > 0, label <= 0))
    # In this order a click also beats the rows of all earlier groups.
    won[ranking.clicks] = ranking.beaten(weight)[0] - (n.cumsum() - n)[group[ranking.clicks]]
    if not (both := (p > 0) & (n > 0)).any():
        return None
    each = np.bincount(group, won * weight)[both] / (p * n)[both]
    return float(np.average(each, weights=(p + n)[both]))


def relative_auc(value: float | None, baseline: float | None) -> float | None:
    if value is None or baseline is None or baseline == 0.5:
        return None
    return (value - 0.5) / (baseline - 0.5) - 1


def mean(values: np.ndarray, weight: np.ndarray) -> float:
    return float((values * weight.astype(float)).sum() / (weight.sum(dtype=float) or 1))


def units(group: np.ndarray) -> np.ndarray:
    """Each row's independent unit: its group, as a user's rows err together, or else itself."""
    groups, unit = np.unique(group, return_inverse=True)
    return unit if len(groups) >= _FEWEST_GROUPS else np.arange(len(group))


def calibration_error(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """The mean gap between predicted and observed rates, over ten bins of equally many rows."""
    bins = np.searchsorted(np.quantile(score, np.arange(1, 10) / 10), score)
    gaps = np.bincount(bins, weight * (score - label))
    return float(np.abs(gaps).sum() / (weight.sum(dtype=float) or 1))
