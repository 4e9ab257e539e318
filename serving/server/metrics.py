"""The /metrics page: the sums of the workers' plain counts, in Prometheus's format.

prometheus_client only writes the text, since its multiprocess metrics would add microseconds to
each request, take scores only one by one, and never drop an unloaded version's series.
"""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from clickforest.serving.server.replies import Reply
from clickforest.serving.server.worker_status import Report

# What `generate_latest` writes. The client's name for it differs between its releases.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SUFFIXES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}
_METRICS = [
    ("requests", "counter", "route status", "Requests answered."),
    ("request_seconds", "histogram", "route le", "Time to decode, score and encode a request."),
    ("score", "histogram", "version role le", "Scores given, by version."),
    ("shadow_requests", "counter", "version outcome", "Requests copied to a held version."),
    ("rows", "counter", "", "Rows scored."),
    ("ids", "counter", "field", "Ids looked up."),
    ("unknown_ids", "counter", "field", "Ids that the model did not know."),
    ("unknown_id_rate", "gauge", "field", "Unknown ids over all ids, since the server started."),
    ("state_age_seconds", "gauge", "", "Since the newest event in the counters and histories."),
    ("state_keys", "gauge", "", "Keys of counters and histories in one worker."),
    ("state_bytes", "gauge", "", "Their memory in one worker."),
    ("state_counted", "gauge", "", "Events that a worker has counted since it loaded the version."),
    ("state_repeated", "gauge", "", "Events that it left out for an event_id that it had seen."),
    ("state_unreadable", "gauge", "", "Requests of events that the version cannot read."),
    ("workers", "gauge", "version", "Workers, by the version that they serve."),
    ("version_refused", "gauge", "version", "1 for a version on disk that failed its checks."),
]


def exposition(reports: list[Report]) -> Reply:
    return 200, [("content-type", _CONTENT_TYPE)], generate_latest(_Sums(reports))


class _Sums(Collector):
    def __init__(self, reports: list[Report]) -> None:
        current = [r for r in reports if r.serving is not None and r.is_current()]
        loaded = {key for report in current for key, _ in report.counts}
        sums: dict[tuple[str, ...], float] = defaultdict(float)
        for report in reports:
            for key, count in report.counts:
                if key[0].startswith("state_"):  # each worker has a whole copy
                    sums[key] = max(sums[key], count) if report in current else sums[key]
                elif key in loaded or not key[0].startswith("score_"):  # or old versions pile up
                    sums[key] += count
        for (sample, *field), ids in list(sums.items()):
            if sample == "ids_total" and ids:
                sums["unknown_id_rate", *field] = sums["unknown_ids_total", *field] / ids
        for report in current:
            sums["workers", str(report.serving)] += 1
            for version in report.refused:
                sums["version_refused", str(version)] = 1
        self._sums = sums

    def collect(self) -> Iterator[Metric]:
        for name, kind, label_names, meaning in _METRICS:
            metric = Metric(f"clickforest_{name}", meaning, kind)
            samples = [name + suffix for suffix in _SUFFIXES[kind]]
            for (sample, *values), count in self._sums.items():
                if sample in samples:
                    labels = dict(zip(label_names.split(), values, strict=False))
                    metric.add_sample(f"clickforest_{sample}", labels, count)
            yield metric
