from clickforest.serving.server import shadow
from tests.serving.server.fakes import PREDICT, Client, Recorder


def outcomes(client):
    """After the queue is worked off."""
    while client.routes.shadow_queue.score_next():
        pass
    return {
        key[2]: count
        for key, count in client.routes.counts()
        if key[:2] == ("shadow_requests_total", "2")
    }


def test_the_shadow_gets_its_own_fields_after_the_reply():
    held = Recorder(2, {"user": "id", "site": "id"})
    client = Client(Recorder(), held)
    request = {"inputs": {"user": ["a"], "site": ["s"]}}
    assert client.send(PREDICT, request) == (200, {"outputs": [1]})
    assert client.send(PREDICT, b"{")[0] == 400
    assert client.get("/v2/models/m")[1]["versions"] == ["1"]
    assert held.got is None
    assert outcomes(client) == {"scored": 1}
    assert held.got == [{"user": "a", "site": "s"}]


def test_its_failure_is_only_counted():
    held = Recorder(2)
    held.score = lambda row: 1 / 0
    client = Client(Recorder(), held)
    assert client.send(PREDICT, {"instances": [{}]}) == (200, {"predictions": [1]})
    assert outcomes(client) == {"failed": 1}


def test_the_queue_is_bounded_in_requests_and_in_bytes(monkeypatch):
    monkeypatch.setattr(shadow, "_QUEUE_REQUESTS", 5)
    monkeypatch.setattr(shadow, "_QUEUE_BYTES", 300)
    client = Client(Recorder(), Recorder(2))
    for size, expected in (20, {"scored": 5, "skipped": 3}), (100, {"scored": 8, "skipped": 8}):
        for _ in range(8):
            assert client.send(PREDICT, b'{"instances": [{}]}'.ljust(size))[0] == 200
        assert outcomes(client) == expected
