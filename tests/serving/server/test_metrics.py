from clickforest.serving.server.board import Board, Report
from clickforest.serving.server.metrics import Tally, exposition
from tests.serving.server.doors import samples

ODD = 'a"} 9\n\\é'


def test_workers_are_summed_and_a_dead_one_still_counts(tmp_path):
    for seconds, unknown, written in (0.001, 1, {}), (0.002, 4, {}), (99, 1, {"written": -1e9}):
        tally = Tally("predict")
        tally.add(200, seconds)
        counts = [*tally.counts(), (("ids", ODD), 8), (("unknown", ODD), unknown)]
        Board(tmp_path).post(Report(2, 2, {3: "damaged"}, counts, **written))

    found = samples(exposition(Board(tmp_path).reports())[2].decode())

    assert found["requests_total", "predict", "200"] == 3
    assert found["unknown_ids_total", ODD] == 6
    assert found["unknown_id_rate", ODD] == 0.25
    assert (found["workers", "2"], found["version_refused", "3"]) == (2, 1)
    edges = "0.0005", "0.001", "0.0025", "5.0", "+Inf"
    assert [found["request_seconds_bucket", edge, "predict"] for edge in edges] == [0, 1, 2, 2, 3]


def test_a_path_never_becomes_a_label(door):
    door.get("/made/up")
    assert (("requests", "other", "404"), 1) in door.routes.counts()
