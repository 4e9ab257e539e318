"""The distribution of one version's scores. All versions of a task have the same buckets."""

from bisect import bisect_left

import numpy as np

from clickforest.pipeline.measures.task import Task
from clickforest.serving.server.board import Counts


def _decades(steps: tuple[float, ...], powers: range) -> list[float]:
    return [float(f"{step}e{power}") for power in powers for step in steps]


_STEPS = (1, 1.5, 2, 3, 5, 7)
_PROBABILITIES = [*_decades(_STEPS, range(-5, -1)), 0.1, 0.15, *(n / 10 for n in range(2, 10))]
_NEGATIVE_TARGETS = [-edge for edge in reversed(_decades((1, 3), range(-3, 7)))]
_TARGETS = [*_NEGATIVE_TARGETS, 0.0, *_decades(_STEPS, range(-3, 7))]
_LOOP_UP_TO = 50  # scores; NumPy is quicker for more


class ScoreHistogram:
    """Threads may lose a few counts to each other, which is cheaper than a lock."""

    def __init__(self, task: Task) -> None:
        self._edges = _PROBABILITIES if task.has_classes else _TARGETS
        self._buckets = [0] * (len(self._edges) + 1)
        self._sum = 0.0

    def add_one(self, score: float) -> None:
        self._buckets[bisect_left(self._edges, score)] += 1
        self._sum += score

    def add(self, scores: np.ndarray) -> None:
        if len(scores) <= _LOOP_UP_TO:
            for score in scores.tolist():
                self.add_one(score)
            return
        counts = np.bincount(np.searchsorted(self._edges, scores))
        for bucket, count in enumerate(counts.tolist()):
            self._buckets[bucket] += count
        self._sum += float(scores.sum())

    def counts(self, version: int, role: str) -> Counts:
        """Each bucket's own count under its upper edge, and the sum."""
        labels, edges = (str(version), role), [*map(str, self._edges), "+Inf"]
        buckets = zip(edges, self._buckets, strict=True)
        counts: Counts = [(("score_bucket", *labels, edge), count) for edge, count in buckets]
        return [*counts, (("score_sum", *labels), self._sum)]
