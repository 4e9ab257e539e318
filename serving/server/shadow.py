"""Shadow scoring: a held version gets a copy of the traffic, and its replies are thrown away.

The request itself is queued, since the held version may read other fields than the served one.
Adding one wakes no thread, and what does not fit in the queue is skipped.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from granian.rsgi import Headers

from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.replies import Reply
from clickforest.serving.server.worker_status import Counts

Handler = Callable[[ServedModel, bytes, Headers], Reply]

_QUEUE_REQUESTS = 256
_QUEUE_BYTES = 4 << 20
# Decoding a body holds the interpreter, so a larger one would hold up replies.
_BODY_BYTES = 1 << 20
# The thread rests this many times as long as it has worked.
_REST = 9
_IDLE_SECONDS = 0.02


class _Request(NamedTuple):
    model: ServedModel
    handler: Handler
    body: bytes
    headers: Headers


class ShadowQueue:
    def __init__(self) -> None:
        self._requests: deque[_Request] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._outcomes: Counter[tuple[int, str]] = Counter()

    def add(self, model: ServedModel, handler: Handler, body: bytes, headers: Headers) -> None:
        with self._lock:
            free = min(_QUEUE_BYTES - self._bytes, _BODY_BYTES)
            if len(body) > free or len(self._requests) >= _QUEUE_REQUESTS:
                self._outcomes[model.version, "skipped"] += 1
                return
            self._bytes += len(body)
            self._requests.append(_Request(model, handler, body, headers))

    def run(self) -> None:
        """Scores the queue for ever. It is the target of a thread."""
        while True:
            start = time.perf_counter()
            if self.score_next():
                time.sleep(_REST * (time.perf_counter() - start))
            else:
                time.sleep(_IDLE_SECONDS)

    def score_next(self) -> bool:
        """False if the queue is empty."""
        if not self._requests:
            return False
        with self._lock:
            model, handler, body, headers = self._requests.popleft()
            self._bytes -= len(body)
        try:
            handler(model, body, headers)
        except Exception:  # The caller has its reply, so this only counts against the version.
            self._outcomes[model.version, "failed"] += 1
        else:
            self._outcomes[model.version, "scored"] += 1
        return True

    def counts(self) -> Counts:
        outcomes = dict(self._outcomes)
        return [
            (("shadow_requests_total", str(v), outcome), n) for (v, outcome), n in outcomes.items()
        ]
