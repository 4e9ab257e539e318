"""Measures how long a scorer takes on given rows."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from clickforest.serving.fields import Row
from clickforest.serving.scorer import Scorer


def measure(
    scorer: Scorer, rows: Sequence[Row], batch: int = 1, seconds: float = 0.2
) -> dict[str, float]:
    """Calls on successive rows, as dicts of raw values, for about `seconds`."""
    rows = list(rows) * -(-batch // len(rows))
    starts = range(0, len(rows) - batch + 1, batch)
    call: Callable[..., object] = scorer.score if batch == 1 else scorer.score_many
    calls = rows if batch == 1 else [rows[start : start + batch] for start in starts]
    call(calls[0])
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 5:
        call(calls[len(times) % len(calls)])
        times.append(time.perf_counter() - start)
    p50, p99 = np.percentile(times, [50, 99]) * 1e6
    return {"p50_us": p50, "p99_us": p99, "rows_per_second": batch * len(times) / sum(times)}
