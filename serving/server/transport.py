"""Reads each request's body from granian, within its limits, and writes the reply.

This works on the callbacks beneath granian's asyncio adapter. Scoring never waits, so a task and
an event loop would add nothing but their cost, which is as much again as a whole request's.

A small request is answered on the spot. Medium and large ones each have a queue and a thread, so
that none waits behind a much larger one. Compressed bodies go by their expanded size.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from granian.rsgi import HTTPProtocol, Scope

from clickforest.runtime import limits
from clickforest.serving.server.compression import expanded_size
from clickforest.serving.server.queues import RequestQueue
from clickforest.serving.server.replies import HttpError, too_large
from clickforest.serving.server.routes import Routes

SMALL_BYTES, MEDIUM_BYTES = 64 << 10, 1 << 20
MEDIUM_QUEUE_BYTES, LARGE_QUEUE_BYTES = 32 << 20, 2 * limits.REQUEST_BYTES
# An upload may pause for so long, and must keep up this rate.
STALL_SECONDS, BYTES_PER_SECOND = 10, 16 << 10
QUEUE_SECONDS = 30
# Many clients read no reply until they have sent everything, and closing on them would lose
# the refusal. So a refused body is read and thrown away, up to this size.
_DRAINED_BYTES = 16 * limits.REQUEST_BYTES
_SWEEP_SECONDS = 0.5

_BROKEN = HttpError(400, "the body is cut short, or its chunks are malformed")
_STALLED = HttpError(
    408, "the body stopped arriving, or came too slowly", [("connection", "close")]
)
_BUSY = HttpError(503, "the server is overloaded; try again shortly", [("retry-after", "1")])


class Transport:
    def __init__(self, routes: Routes) -> None:
        self.answer = routes.answer
        self._medium = RequestQueue(MEDIUM_QUEUE_BYTES)
        self._large = RequestQueue(LARGE_QUEUE_BYTES)
        self.waiting: set[_Request] = set()
        """The requests that are uploading or queued, each of which has a deadline."""
        self._small: dict[HTTPProtocol, tuple[float, Scope, Callable[[], None] | None]] = {}
        """The same for small uploads: the deadline, the request, and what stops the read."""
        threading.Thread(target=self._sweep_forever, daemon=True).start()

    def on_request(self, proto: HTTPProtocol, scope: Scope) -> None:
        """Granian calls this and every callback from one thread, one call after another."""
        headers, small = scope.headers, self._small
        stated = headers.get("content-length", "0")
        size = int(stated) if stated.isdecimal() and "transfer-encoding" not in headers else 0
        if not size or size > SMALL_BYTES or "content-encoding" in headers:
            _Request(self, proto, scope, size).start()
            return

        def reply(body: bytes | HttpError = _BROKEN) -> None:
            if small.pop(proto, None):
                proto.write_bytes(*self.answer(scope.method, scope.path, headers, body))

        small[proto] = time.monotonic() + STALL_SECONDS, scope, proto.read(reply, reply)

    def queue_for(self, size: int) -> RequestQueue:
        return self._medium if size <= MEDIUM_BYTES else self._large

    def sweep(self, now: float) -> None:
        """Refuses the requests whose deadline has passed."""
        for proto, (deadline, scope, stop_reading) in self._small.copy().items():
            if deadline < now and self._small.pop(proto, None) is not None:
                if stop_reading:
                    stop_reading()
                proto.write_bytes(*self.answer(scope.method, scope.path, scope.headers, _STALLED))
        for request in self.waiting.copy():
            request.expire(now)

    def _sweep_forever(self) -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            self.sweep(time.monotonic())


class _Request:
    """One that is read piece by piece: large, compressed, or of a size that is not stated.

    Granian's thread, the sweep and a queue's thread all act on it, under its lock.
    """

    def __init__(
        self, transport: Transport, proto: HTTPProtocol, scope: Scope, stated_size: int
    ) -> None:
        self._transport, self._proto, self._scope = transport, proto, scope
        self._reader, self._stated_size = proto.reader(), stated_size
        self._pieces: list[bytes] = []
        self._size = 0
        self._is_refused = False
        self._queue = transport.queue_for(stated_size)
        self._turn: Future[None] | None = None
        self._stop_reading: Callable[[], None] | None = None
        self._stop_watching: Callable[[], None] | None = None
        self._deadline = time.monotonic() + STALL_SECONDS
        self._lock = threading.RLock()

    def start(self) -> None:
        with self._lock:
            self._transport.waiting.add(self)
            if self._stated_size > limits.REQUEST_BYTES:
                self._refuse(too_large())
            elif self._stated_size > SMALL_BYTES and not self._queue.has_room(self._stated_size):
                self._refuse(_BUSY)
            self._read()

    def expire(self, now: float) -> None:
        with self._lock:
            if now <= self._deadline or self not in self._transport.waiting:
                return
            if self._turn is not None:
                self._leave_queue()
                return
            if self._stop_reading:
                self._stop_reading()
            self._end_upload(_STALLED)

    def _read(self) -> None:
        self._stop_reading = self._reader.read(self._add, lambda: self._end_upload(_BROKEN))

    def _add(self, piece: bytes, last: bool) -> None:
        with self._lock:
            self._size += len(piece)
            earned = self._deadline + len(piece) / BYTES_PER_SECOND
            self._deadline = min(earned, time.monotonic() + STALL_SECONDS)
            if self._size > limits.REQUEST_BYTES:
                self._refuse(too_large())
            if not self._is_refused:
                self._pieces.append(piece)
                if self._size > SMALL_BYTES:
                    self._join_queue(max(self._size, self._stated_size))
            if not last and self._size < _DRAINED_BYTES:
                self._read()
            elif self._is_refused:
                self._transport.waiting.discard(self)
            else:
                self._dispatch()

    def _dispatch(self) -> None:
        """Answers a whole request, or queues it."""
        size = self._size
        if size <= MEDIUM_BYTES and "content-encoding" in self._scope.headers:
            size = max(size, expanded_size(b"".join(self._pieces), MEDIUM_BYTES))
        if size <= SMALL_BYTES:
            self._score()
        elif self._join_queue(size):
            self._deadline = time.monotonic() + QUEUE_SECONDS
            self._stop_watching = self._proto.watch(self._leave_queue)
            self._turn = self._queue.submit(self._score)
        else:
            self._transport.waiting.discard(self)

    def _join_queue(self, size: int) -> bool:
        """Counts the request in the queue for bodies of `size`, or refuses it if that is full."""
        queue = self._transport.queue_for(size)
        if queue is not self._queue:
            self._queue.release(self)
            self._queue = queue
        counted = max(self._size, min(size, MEDIUM_BYTES))
        if not queue.hold(self, counted):
            self._refuse(_BUSY)
        return not self._is_refused

    def _leave_queue(self) -> None:
        """When its client has gone or its time is up. One that is being scored runs on."""
        with self._lock:
            if self._turn is not None and self._turn.cancel():
                self._transport.waiting.discard(self)
                self._refuse(_BUSY)

    def _end_upload(self, refusal: HttpError) -> None:
        with self._lock:
            self._transport.waiting.discard(self)
            self._refuse(refusal)

    def _refuse(self, refusal: HttpError) -> None:
        if not self._is_refused:
            self._is_refused = True
            self._pieces = []
            self._reply(refusal)

    def _score(self) -> None:
        self._transport.waiting.discard(self)
        body, self._pieces = b"".join(self._pieces), []
        self._reply(body)

    def _reply(self, body: bytes | HttpError) -> None:
        scope = self._scope
        reply = self._transport.answer(scope.method, scope.path, scope.headers, body)
        self._queue.release(self)
        if self._stop_watching:
            self._stop_watching()
        self._proto.write_bytes(*reply)
