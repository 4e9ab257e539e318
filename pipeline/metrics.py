"""How good scores are. A figure that is undefined, as AUC is with one class, is None."""

import numpy as np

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
    return np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64)))


def gauc(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> float | None:
    """Exact AUC within each group that has both classes, averaged by impressions."""
    order = np.lexsort((score, group))
    label, score, weight, group = (
        label[order],
        score[order],
        weight[order].astype(float),
        group[order],
    )
    new_group = np.append(True, group[1:] != group[:-1])
    ties = np.flatnonzero(new_group | np.append(True, score[1:] != score[:-1]))
    clicks, others = (np.add.reduceat(weight * side, ties) for side in (label, 1 - label))
    starts = np.flatnonzero(new_group[ties])
    below = others.cumsum() - others
    below -= np.repeat(below[starts], np.diff(starts, append=len(ties)))
    won, p, n = (
        np.add.reduceat(x, starts) for x in (clicks * (below + others / 2), clicks, others)
    )
    both = (p > 0) & (n > 0)
    return (
        float(np.average(won[both] / (p * n)[both], weights=(p + n)[both])) if both.any() else None
    )


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float | None:
    weight = np.ones(len(label)) if weight is None else weight
    return gauc(label, score, weight, np.zeros(len(label), np.int8))


def relative_auc(value: float | None, baseline: float | None) -> float | None:
    if value is None or baseline is None or baseline == 0.5:
        return None
    return (value - 0.5) / (baseline - 0.5) - 1


def row_losses(label: np.ndarray, score: np.ndarray, regression: bool = False) -> np.ndarray:
    """Squared errors, or log losses."""
    score = np.asarray(score, np.float64)
    if regression:
        return (score - label) ** 2
    return -np.log(np.where(label > 0, score, 1 - score).clip(1e-15))


def mean(values: np.ndarray, weight: np.ndarray) -> float:
    return float((values * weight.astype(float)).sum() / (weight.sum(dtype=float) or 1))


def calibration_error(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """The mean gap between predicted and observed rates, over ten bins of equally many rows."""
    bins = np.searchsorted(np.quantile(score, np.arange(1, 10) / 10), score)
    gaps = np.bincount(bins, weight * (score - label))
    return float(np.abs(gaps).sum() / (weight.sum(dtype=float) or 1))


def summarize(
    label: np.ndarray,
    score: np.ndarray,
    weight: np.ndarray,
    group: np.ndarray | None = None,
    regression: bool = False,
) -> dict[str, float | None]:
    rmse = mean(row_losses(label, score, regression=True), weight) ** 0.5
    if regression:
        return {"rows": len(label), "rmse": rmse, "mae": mean(np.abs(score - label), weight)}
    loss, rate = mean(row_losses(label, score), weight), mean(label, weight)
    entropy = mean(row_losses(label, np.full(len(label), rate)), weight)
    return {
        "rows": len(label),
        "auc": auc(label, score, weight),
        **({} if group is None else {"gauc": gauc(label, score, weight, group)}),
        "log_loss": loss,
        "rmse": rmse,
        "rig": 1 - loss / entropy if 0 < rate < 1 else None,
        "predicted_over_observed": mean(score, weight) / rate if rate else None,
        "calibration_error": calibration_error(label, score, weight),
    }
