"""Chooses the most accurate forest within a latency budget."""

from collections.abc import Callable, Sequence

import numpy as np

from clickforest.models.forest.candidate import Forest
from clickforest.runtime import progress
from clickforest.serving import latency
from clickforest.serving.fields import Row
from clickforest.serving.manifest import ForestSize
from clickforest.serving.scorer import Scorer

_ROUNDS = 5
_AS_GOOD = 1.0001  # times the least loss; the smallest such forest is kept


def choose(
    forests: Sequence[Forest],
    scorer_of: Callable[[Forest], Scorer],
    rows: Sequence[Row],
    budget_us: float | None,
) -> tuple[Forest, list[ForestSize]]:
    """The most accurate forest within the budget, and each one's accuracy and latency."""
    scorers = list(map(scorer_of, forests))
    rounds = [
        [latency.measure(s, rows, seconds=0.01)["p50_us"] for s in scorers] for _ in range(_ROUNDS)
    ]
    times = np.median(rounds, axis=0)
    fitting = [f for f, time in zip(forests, times, strict=True) if time <= (budget_us or np.inf)]
    if not fitting:
        progress.say(
            f"Note: no forest fits {budget_us:g} µs here, kept the smallest ({times[0]:.1f} µs)"
        )
    fitting = fitting or [forests[0]]
    least = min(forest.loss for forest in fitting)
    chosen = next(forest for forest in fitting if forest.loss <= least * _AS_GOOD)
    curve: list[ForestSize] = [
        {
            "trees": f.boosted_trees,
            "latency_us": float(time),
            "valid": f.valid,
            "chosen": f is chosen,
        }
        for f, time in zip(forests, times, strict=True)
    ]
    return chosen, curve
