"""Clients that keep a server busy and check every reply, for the soak run and the tests."""

import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import msgspec
import numpy as np
import psutil

from benchmarks.http_servers import HOST, Server

# Clients reconnect now and then, so that a new worker gets its share.
_REQUESTS_PER_CONNECTION = 500


@dataclass
class Request:
    wire: bytes
    status: int
    scores: Sequence[list[float]] = ()
    """What each of the models that take turns should answer: version v is number v modulo those."""

    @classmethod
    def post(cls, path: str, body: bytes, status: int, scores: Sequence = ()) -> "Request":
        head = f"POST {path} HTTP/1.1\r\nhost: {HOST}\r\ncontent-length: {len(body)}\r\n\r\n"
        return cls(head.encode() + body, status, scores)

    def verdict(self, status: int, version: int, body: bytes) -> str:
        reply = msgspec.json.decode(body) if body else {}
        if status != self.status or (status != 200 and "error" not in reply):
            return "wrong status"
        if status != 200:
            return "refused as expected"
        scores = reply.get("predictions") or reply.get("scores") or reply["outputs"]
        scores = scores[0]["data"] if isinstance(scores[0], dict) else scores
        expected = self.scores[version % len(self.scores)]
        if scores == expected or (
            len(scores) == len(expected) and np.allclose(scores, expected, rtol=0, atol=1e-6)
        ):
            return "scored right"
        return "wrong score"


class Load:
    def __init__(self, server: Server, requests: Sequence[Request]) -> None:
        self._server, self._requests = server, requests
        self._stop, self._connecting = threading.Event(), threading.Lock()
        self._doomed: set[int] = set()
        self._counts: list[Counter[str]] = []
        self.versions: set[int] = set()

    @property
    def counts(self) -> Counter[str]:
        return sum((Counter(dict(counts)) for counts in self._counts), Counter())

    @contextmanager
    def running(self, clients: int) -> Iterator["Load"]:
        threads = [threading.Thread(target=self._client, args=(n,)) for n in range(clients)]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def kill(self, worker: psutil.Process) -> None:
        """Notes its connections first: only on those may a request be lost."""
        with self._connecting:
            time.sleep(0.2)  # Until it has accepted those in its queue.
            self._doomed = {c.raddr.port for c in worker.net_connections("tcp") if c.raddr}
            worker.kill()
            psutil.wait_procs([worker], timeout=10)

    def _client(self, seed: int) -> None:
        choose, counts = random.Random(seed).choice, Counter[str]()
        self._counts.append(counts)
        while not self._stop.is_set():
            port = None
            try:
                with self._connecting:
                    connection = socket.create_connection((HOST, self._server.port), timeout=30)
                port = connection.getsockname()[1]
                with connection, connection.makefile("rb") as replies:
                    left = _REQUESTS_PER_CONNECTION
                    # A client that left just before a kill would take the load off it.
                    while (left > 0 or self._connecting.locked()) and not self._stop.is_set():
                        left -= 1
                        request = choose(self._requests)
                        connection.sendall(request.wire)
                        status, version, body = _reply(replies)
                        counts[request.verdict(status, version, body)] += 1
                        if version:
                            self.versions.add(version)
            except OSError:
                counts["lost in a killed worker" if port in self._doomed else "lost"] += 1
                self._doomed.discard(port)
            except (ValueError, LookupError):
                counts["unreadable reply"] += 1


def _reply(replies: BinaryIO) -> tuple[int, int, bytes]:
    """Status, model version and body. `http.client` would cost more than the server does."""
    first, headers = replies.readline(), {}
    while (line := replies.readline()) != b"\r\n":
        if not line:
            raise ConnectionError
        name, _, value = line.partition(b":")
        headers[name] = value
    body = replies.read(size := int(headers[b"content-length"]))
    if len(body) < size:
        raise ConnectionError
    return int(first[9:12]), int(headers.get(b"model-version", 0)), body
