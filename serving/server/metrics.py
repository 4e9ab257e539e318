"""Prometheus metrics: plain counts in each worker, summed only when somebody asks."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from clickforest.serving.server.board import Counts, Report
from clickforest.serving.server.replies import Reply

_EDGES = [float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5)]
# What `generate_latest` writes. The client's name for it differs between its releases.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class RouteCounts:
    """The requests of one route in one worker."""

    def __init__(self, route: str) -> None:
        self._route = route
        self._statuses: dict[int, int] = defaultdict(int)
        self._buckets = [0] * (len(_EDGES) + 1)
        self._seconds = 0.0

    def add(self, status: int, seconds: float) -> None:
        self._statuses[status] += 1
        self._buckets[bisect_left(_EDGES, seconds)] += 1
        self._seconds += seconds

    def counts(self) -> Counts:
        route, statuses = self._route, self._statuses.copy()
        if not statuses:
            return []
        return [
            *((("requests", route, str(status)), count) for status, count in statuses.items()),
            *((("bucket", route, str(index)), count) for index, count in enumerate(self._buckets)),
            (("seconds", route), self._seconds),
        ]


def exposition(reports: list[Report]) -> Reply:
    return 200, [("content-type", _CONTENT_TYPE)], generate_latest(_Sums(reports))


class _Sums(Collector):
    def __init__(self, reports: list[Report]) -> None:
        self._current = [r for r in reports if r.serving is not None and r.is_current()]
        self._sums: dict[str, dict[tuple[str, ...], float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for report in reports:
            for (kind, *labels), count in report.counts:
                self._sums[kind][tuple(labels)] += count

    def collect(self) -> Iterator[Metric]:
        sums = self._sums
        yield self._counter("requests", "requests", "Requests answered.", "route", "status")
        yield self._durations()
        yield self._scores()
        meaning = "Requests copied to a held version."
        yield self._counter("shadow", "shadow_requests", meaning, "version", "outcome")
        yield self._counter("rows", "rows", "Rows scored.")
        yield self._counter("ids", "ids", "Ids looked up.", "field")
        yield self._counter("unknown", "unknown_ids", "Ids that the model did not know.", "field")
        yield _gauge(
            "unknown_id_rate",
            "Unknown ids over all ids, since the server started.",
            "field",
            ((f, sums["unknown"][f,] / ids) for (f,), ids in sums["ids"].items() if ids),
        )
        serving = [str(report.serving) for report in self._current]
        yield _gauge(
            "workers",
            "Workers, by the version that they serve.",
            "version",
            ((version, serving.count(version)) for version in set(serving)),
        )
        refused = {str(version) for report in self._current for version in report.refused}
        yield _gauge(
            "version_refused",
            "1 for a version on disk that is not served because it failed its checks.",
            "version",
            ((version, 1) for version in refused),
        )

    def _counter(self, kind: str, name: str, meaning: str, *labels: str) -> Metric:
        family = CounterMetricFamily(f"clickforest_{name}", meaning, labels=labels)
        for values, count in sorted(self._sums[kind].items()):
            family.add_metric(values[: len(labels)], count)
        return family

    def _durations(self) -> Metric:
        meaning = "Time to decode, score and encode a request."
        family = HistogramMetricFamily("clickforest_request_seconds", meaning, labels=["route"])
        edges = [*map(str, _EDGES), "+Inf"]
        for (route,), seconds in sorted(self._sums["seconds"].items()):
            counts = (self._sums["bucket"][route, str(index)] for index in range(len(edges)))
            buckets = list(zip(edges, itertools.accumulate(counts), strict=True))
            family.add_metric([route], buckets, seconds)
        return family

    def _scores(self) -> Metric:
        """Only of the versions that are loaded, so that old ones do not pile up."""
        name, meaning = "clickforest_score", "Scores given, by version."
        family = HistogramMetricFamily(name, meaning, labels=["version", "role"])
        keys = (key for report in self._current for key, _ in report.counts)
        for version, role in sorted({key[1:] for key in keys if key[0] == "score_sum"}):
            counts = {
                edge: count
                for (*labels, edge), count in self._sums["score_bucket"].items()
                if labels == [version, role]
            }
            edges = sorted(counts, key=float)
            totals = list(itertools.accumulate(counts[edge] for edge in edges))
            # Given the sum, the client would leave it out where an edge is negative.
            family.add_metric([version, role], list(zip(edges, totals, strict=True)), None)
            labelled = {"version": version, "role": role}
            family.add_sample(f"{name}_count", labelled, totals[-1])
            family.add_sample(f"{name}_sum", labelled, self._sums["score_sum"][version, role])
        return family


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(f"clickforest_{name}", meaning, labels=[label])
    for key, value in sorted(values):
        family.add_metric([key], value)
    return family
