"""Chooses the training rows that get stale counters or none, so that a model can do without.

The choice goes by a row's time alone. So a request's rows share it, in whatever file they are.
"""

import numpy as np

from clickforest.pipeline.events.replay import Queries
from clickforest.pipeline.values.tokens import scrambled

STALE_SHARE = 0.15
_EMPTY_SHARE = 0.25  # of the stale rows


def _uniform(times: np.ndarray, purpose: int) -> np.ndarray:
    bits = scrambled(scrambled((times + 0.0).view(np.uint64)) + np.uint64(purpose))
    return (bits >> np.uint64(11)) * 2.0**-53


def stale_rows(times: np.ndarray) -> np.ndarray:
    return np.flatnonzero(_uniform(times, 1) < STALE_SHARE)


def with_stale(times: np.ndarray, ages: tuple[float, float], oldest: float) -> Queries:
    """Each row's own query, and then a second for each of `stale_rows`.

    A state's age is drawn evenly on a log scale within `ages`. No state is as of before `oldest`,
    where an earlier run's state ends, unless the row itself is.
    """
    rows = stale_rows(times)
    own = times[rows]
    as_of = own - ages[0] * (max(ages) / ages[0]) ** _uniform(own, 2)
    as_of = np.where(own > oldest, as_of.clip(np.nextafter(oldest, np.inf)), as_of)
    as_of[_uniform(own, 3) < _EMPTY_SHARE] = -np.inf
    first = Queries.fresh(times)
    return Queries(*map(np.concatenate, zip(first, (rows, own, as_of), strict=True)))
