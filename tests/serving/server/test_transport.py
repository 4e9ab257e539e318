"""Overload, with granian's connections stood in for, and the clock given by the test."""

import gzip
import queue
import threading
import time
from types import SimpleNamespace

import pytest

from clickforest.serving.server import transport as module
from clickforest.serving.server.transport import Transport
from tests.serving.server.fakes import PREDICT

MB = 1 << 20
ROW = b'{"instances": [{}]}'
GZIP = {"content-encoding": "gzip"}


class Connection:
    def __init__(self, transport, size, headers=None):
        self._replies = queue.Queue()
        self.is_reading = False
        stated = {"transfer-encoding": "chunked"} if size is None else {"content-length": str(size)}
        scope = SimpleNamespace(method="POST", path=PREDICT, headers=stated | (headers or {}))
        transport.on_request(self, scope)

    def read(self, on_data, on_error):
        self.send, self.is_reading = on_data, True
        return lambda: setattr(self, "is_reading", False)

    def reader(self):
        return self

    def watch(self, on_disconnect):
        self.disconnect = on_disconnect

    def write_bytes(self, status, headers, body):
        self._replies.put((status, dict(headers)))

    def status(self):
        status, self.headers = self._replies.get(timeout=30)
        return status

    def is_answered(self):
        return not self._replies.empty()


def sent(transport, body, headers=None):
    connection = Connection(transport, len(body), headers)
    connection.send(body, True)
    return connection


@pytest.fixture
def transport(client, monkeypatch):
    monkeypatch.setattr(module, "LARGE_QUEUE_BYTES", 7 * MB)
    monkeypatch.setattr(Transport, "_sweep_forever", lambda _: None)
    return Transport(client.routes)


@pytest.fixture
def finish(transport, client):
    """Occupies the thread for large requests with one of 2 MB, until it is called."""
    started, release = threading.Event(), threading.Event()

    def slow(rows):
        started.set()
        release.wait()
        return 0.5

    client.scorer.score = slow
    sent(transport, ROW.ljust(2 * MB))
    started.wait()
    del client.scorer.score
    yield release.set
    release.set()


def test_smaller_requests_pass_large_ones_whether_compressed_or_not(transport, finish):
    expands = sent(transport, gzip.compress(ROW.ljust(2 * MB)), GZIP)
    assert sent(transport, gzip.compress(ROW), GZIP).is_answered()
    assert sent(transport, ROW.ljust(MB)).status() == 200
    assert sent(transport, gzip.compress(ROW.ljust(MB)), GZIP).status() == 200
    assert not expands.is_answered()
    finish()
    assert expands.status() == 200


def test_a_full_queue_sheds_and_an_abandoned_request_gives_up_its_place(transport, finish, client):
    abandoned, kept = (sent(transport, ROW.ljust(2 * MB)) for _ in range(2))
    shed = Connection(transport, 2 * MB)
    assert (shed.status(), shed.headers["retry-after"]) == (503, "1")
    abandoned.disconnect()
    later = sent(transport, ROW.ljust(2 * MB))
    finish()
    assert (kept.status(), later.status()) == (200, 200)
    assert client.scorer.users.total() == 2
    assert (("requests_total", "predict", "503"), 2) in client.routes.counts()


@pytest.mark.parametrize("stated", [4 * MB, None])
def test_uploads_count_with_the_bytes_that_have_arrived(transport, stated):
    first, second, idle = (Connection(transport, stated) for _ in range(3))
    first.send(ROW.ljust(4 * MB - 1), False)
    second.send(ROW.ljust(4 * MB - 1), False)
    assert second.status() == 503
    first.send(b" ", True)
    assert first.status() == 200
    idle.send(ROW.ljust(4 * MB), True)
    assert idle.status() == 200


def test_a_request_waits_only_so_long(transport, finish):
    waiting = sent(transport, ROW.ljust(2 * MB))
    transport.sweep(time.monotonic() + module.QUEUE_SECONDS / 2)
    assert not waiting.is_answered()
    transport.sweep(time.monotonic() + module.QUEUE_SECONDS + 1)
    assert waiting.status() == 503


def test_stalled_uploads_time_out_and_free_their_bytes(transport):
    stalled = [Connection(transport, size) for size in (9, None, 7 * MB)]
    stalled[-1].send(bytes(6 * MB), False)
    transport.sweep(time.monotonic())
    assert not any(connection.is_answered() for connection in stalled)
    transport.sweep(time.monotonic() + module.STALL_SECONDS + 1)
    assert [(c.status(), c.is_reading) for c in stalled] == [(408, False)] * 3
    assert sent(transport, ROW.ljust(7 * MB)).status() == 200


def test_a_slow_upload_goes_on_and_a_trickle_does_not(transport, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    slow, trickle = Connection(transport, 2 * MB), Connection(transport, 2 * MB)
    for clock.now in range(1, 30):
        slow.send(bytes(50_000), False)
        trickle.send(b" ", False)
        transport.sweep(clock.now)
    assert trickle.status() == 408 and not slow.is_answered()
