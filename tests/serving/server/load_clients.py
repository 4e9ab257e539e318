"""Clients that keep a server busy and check every reply, for the soak run and the tests."""

import gzip
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import msgspec
import numpy as np
import psutil
from msgspec.json import encode

from clickforest.serving.scorer import Scorer
from tests.serving.server.process import HOST, INFER, PREDICT, RANK, Server

# Clients reconnect now and then, so that a new worker gets its share.
_REQUESTS_PER_CONNECTION = 500
EXPECTED = {"scored right", "refused as expected", "lost in a killed worker"}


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


def sound_requests(scorers: list[Scorer], rows: list[dict[str, Any]]) -> list[Request]:
    """Mostly single rows, and batches in every form."""
    names, pick = list(scorers[0].inputs), random.Random(0)

    def request(path: str, document: Any, meant: list[dict[str, Any]]) -> Request:
        scores = [scorer.score_many(meant).tolist() for scorer in scorers]
        return Request.post(path, encode(document), 200, scores)

    requests = [request(PREDICT, {"instances": [row]}, [row]) for row in rows]
    for _ in range(len(rows) // 20):
        batch = pick.choices(rows, k=pick.choice([2, 10, 100]))
        columns = {name: [row.get(name) for row in batch] for name in names}
        requests.append(request(PREDICT, {"instances": batch}, batch))
        requests.append(request(PREDICT, {"inputs": columns}, batch))
        context = {name: columns[name][0] for name in names[: len(names) // 2]}
        candidates = [{k: v for k, v in row.items() if k not in context} for row in batch]
        meant = [context | row for row in candidates]
        requests.append(request(RANK, {"context": context, "candidates": candidates}, meant))
        if not any(isinstance(value, list) for row in batch for value in row.values()):
            tensors = [
                {"name": name, "shape": [len(batch)], "datatype": "BYTES", "data": data}
                for name, data in columns.items()
            ]
            requests.append(request(INFER, {"inputs": tensors}, batch))
    return requests


def malformed_requests(scorer: Scorer, rows: list[dict[str, Any]]) -> list[Request]:
    pick, requests = random.Random(0), []
    numbers = [name for name, form in scorer.inputs.items() if form.holds_one_number]
    for row in rows[::100]:
        whole, name = encode({"instances": [row]}), pick.choice(list(scorer.inputs))
        bodies = [
            whole[: pick.randrange(len(whole))],
            pick.randbytes(100),
            b"[" * 5000,
            gzip.compress(whole),
            encode({"instances": [row | {name: {"a": 1}}]}),
            encode({"instances": [{f"no such field {pick.random()}": 1}]}),
            *(encode({"instances": [row, row | {field: "a word"}]}) for field in numbers[:1]),
        ]
        requests += [Request.post(pick.choice([PREDICT, PREDICT, INFER]), b, 400) for b in bodies]
        requests.append(Request.post("/v1/models/other:predict", whole, 404))
    return requests
