import runpy

import numpy as np
import prometheus_client
import pytest

from clickforest.serving.server import metrics
from clickforest.serving.server.histogram import PROBABILITIES, TARGETS, Histogram, RouteCounts
from clickforest.serving.server.metrics import exposition
from clickforest.serving.server.worker_status import Report, WorkerStatus
from tests.serving.server.fakes import samples

ODD = 'a"} 9\n\\é'


def test_workers_are_summed_and_a_dead_one_still_counts(tmp_path):
    for seconds, unknown, written in (0.001, 1, {}), (0.002, 4, {}), (99, 1, {"written": -1e9}):
        counter = RouteCounts("predict")
        counter.add_request(200, seconds)
        counts = [
            *counter.request_counts(),
            (("ids_total", ODD), 8),
            (("unknown_ids_total", ODD), unknown),
        ]
        WorkerStatus(tmp_path).write(Report(2, 2, {3: "damaged"}, counts, **written))

    found = samples(exposition(WorkerStatus(tmp_path).reports())[2].decode())

    assert found["requests_total", "predict", "200"] == 3
    assert found["unknown_ids_total", ODD] == 6
    assert found["unknown_id_rate", ODD] == 0.25
    assert (found["workers", "2"], found["version_refused", "3"]) == (2, 1)
    edges = "0.0005", "0.001", "0.0025", "5.0", "+Inf"
    assert [found["request_seconds_bucket", edge, "predict"] for edge in edges] == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("regression", [False, True])
def test_score_histograms_count_what_is_at_most_each_edge(regression):
    random = np.random.default_rng(0)
    scores = random.normal(5, 300, 500) if regression else random.beta(0.5, 8, 500)
    scores[[0, -1]] = 0.2  # on an edge
    edges = TARGETS if regression else PROBABILITIES
    reports = [Report(1, 1, counts=Histogram(edges).counts("score", "1", "served"), written=-1e9)]
    for part in scores[:9], scores[9:]:
        histogram = Histogram(edges)
        histogram.add(part)
        reports.append(Report(7, 7, counts=histogram.counts("score", "7", "served")))

    found = samples(exposition(reports)[2].decode())

    buckets = {float(key[1]): count for key, count in found.items() if key[0] == "score_bucket"}
    assert buckets == {edge: np.sum(scores <= edge) for edge in buckets}
    assert np.diff([0, *buckets.values()]).max() < 125
    assert found["score_count", "served", "7"] == 500
    assert found["score_sum", "served", "7"] == pytest.approx(scores.sum())
    assert ("score_count", "served", "1") not in found


def test_the_oldest_prometheus_client_allowed_is_enough(monkeypatch):
    monkeypatch.delattr(prometheus_client, "CONTENT_TYPE_PLAIN_0_0_4")  # not in 0.21
    _, headers, _ = runpy.run_path(metrics.__file__)["exposition"]([])
    assert dict(headers)["content-type"].startswith("text/plain; version=0.0.4")


def test_a_path_never_becomes_a_label(client):
    client.get("/made/up")
    assert (("requests_total", "other", "404"), 1) in client.routes.counts()
