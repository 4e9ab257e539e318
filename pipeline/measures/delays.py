"""Late conversions: how many have come after a given time, and what a row without one weighs."""

import numpy as np

Curve = list[tuple[float, float]]
"""Seconds since an impression, and the share of its conversions that have come by then."""

_BODY = 0.75  # of the log's length; beyond it, too few rows are old enough to tell
_POINTS, _TAIL_POINTS = 48, 16


def curve(
    ages: np.ndarray, age_weights: np.ndarray, delays: np.ndarray, weights: np.ndarray
) -> Curve:
    """From the ages of impressions at the end of the log, and the delays of their conversions.

    A long delay can only be seen in an old row, so each conversion counts inversely to the number
    of rows that are old enough to show it. The tail is taken for an exponential one.
    """
    order = np.argsort(ages)
    old_enough = np.append(age_weights[order][::-1].cumsum()[::-1], 0)
    end = _BODY * float(ages.max())
    delays, weights = delays[delays <= end], weights[delays <= end]
    if not len(delays) or end <= 0:
        return [(0.0, 1.0)]
    by_delay = np.argsort(delays)
    delays = delays[by_delay]
    rates = np.append(
        0, (weights[by_delay] / old_enough[np.searchsorted(ages[order], delays)]).cumsum()
    )

    def rate_by(seconds: np.ndarray) -> np.ndarray:
        return rates[np.searchsorted(delays, seconds, "right")]

    first, second = np.diff(rate_by(end * np.array([1, 2, 3]) / 3))
    # The tail's mean is at most half of the log's length.
    ratio = min(second / first if first else 0.0, np.exp(-2 * _BODY / 3))
    tail = second * ratio / (1 - ratio)
    body = np.unique([0, *np.quantile(delays, np.linspace(0, 1, _POINTS)), end])
    steps = np.arange(1, _TAIL_POINTS + 1)
    seconds = np.append(body, end + steps * end / 3)
    shares = np.append(rate_by(body), rates[-1] + tail * (1 - ratio**steps)) / (rates[-1] + tail)
    return list(zip(seconds.tolist(), shares.tolist(), strict=True))


def arrived(fitted: Curve, ages: np.ndarray) -> np.ndarray:
    seconds, shares = np.array(fitted).T
    return np.interp(ages, seconds, shares)


def negative_weight(arrived_share: np.ndarray, rate: float) -> np.ndarray:
    """Of a row that has not converted yet. With positives at a weight of 1, rows of the overall
    `rate` then have that rate at any age, and rows of another come close to theirs."""
    return arrived_share * (1 - rate) / (1 - rate * arrived_share + 1e-12)
