"""One worker's histograms: of a version's scores, and of a route's response times."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from clickforest.serving.server.worker_status import Counts


def _decades(steps: tuple[float, ...], powers: range) -> list[float]:
    return [float(f"{step}e{power}") for power in powers for step in steps]


_STEPS = (1, 1.5, 2, 3, 5, 7)
_NEGATIVE_TARGETS = [-edge for edge in reversed(_decades((1, 3), range(-3, 7)))]
# All versions of a task have the same buckets.
PROBABILITIES = [*_decades(_STEPS, range(-5, -1)), 0.1, 0.15, *(n / 10 for n in range(2, 10))]
TARGETS = [*_NEGATIVE_TARGETS, 0.0, *_decades(_STEPS, range(-3, 7))]
_SECONDS = _decades((1, 2.5, 5), range(-5, 1))
_LOOP_UP_TO = 50  # values; NumPy is quicker for more


class Histogram:
    """Threads may lose a few counts to each other, which is cheaper than a lock."""

    def __init__(self, edges: list[float]) -> None:
        self._edges = edges
        self._buckets = [0] * (len(edges) + 1)
        self._sum = 0.0

    def add_one(self, value: float) -> None:
        self._buckets[bisect_left(self._edges, value)] += 1
        self._sum += value

    def add(self, values: np.ndarray) -> None:
        if len(values) <= _LOOP_UP_TO:
            for value in values.tolist():
                self.add_one(value)
            return
        counts = np.bincount(np.searchsorted(self._edges, values))
        for bucket, count in enumerate(counts.tolist()):
            self._buckets[bucket] += count
        self._sum += float(values.sum())

    def counts(self, name: str, *labels: str) -> Counts:
        """The samples of a Prometheus histogram, whose buckets are cumulative."""
        counts: Counts = []
        total = 0
        for edge, count in zip([*map(str, self._edges), "+Inf"], self._buckets, strict=True):
            total += count
            counts.append(((f"{name}_bucket", *labels, edge), total))
        return [*counts, ((f"{name}_count", *labels), total), ((f"{name}_sum", *labels), self._sum)]


class RouteCounts(Histogram):
    """One route's requests, by status and by seconds."""

    def __init__(self, route: str) -> None:
        super().__init__(_SECONDS)
        self._route = route
        self._statuses: dict[int, int] = defaultdict(int)

    def add_request(self, status: int, seconds: float) -> None:
        self._statuses[status] += 1
        self._buckets[bisect_left(_SECONDS, seconds)] += 1  # `add_one`, without a second call
        self._sum += seconds

    def request_counts(self) -> Counts:
        statuses = self._statuses.copy().items()
        counts: Counts = [(("requests_total", self._route, str(s)), n) for s, n in statuses]
        return counts + self.counts("request_seconds", self._route) if counts else []
