"""Between granian's connections and the routes: reads a body within its limit, writes the reply.

This works on the callbacks beneath granian's asyncio adapter. Scoring never waits, so a task and
an event loop would add nothing but their cost, which is as much again as a whole request's.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from granian.rsgi import HTTPProtocol, Scope
from granian.rsgi.impl import AsyncIORSGIApp

from clickforest.pipeline import limits
from clickforest.pipeline.errors import UserError
from clickforest.serving.server.replies import failure
from clickforest.serving.server.routes import Routes

# A larger body is handled in a second thread, so that small requests and probes do not wait.
_INLINE_BYTES = 1 << 20
# Many clients read no reply until they have sent everything, and closing on them would lose
# the 413. So a refused body is read and thrown away, up to this size.
_DRAINED_BYTES = 16 * limits.REQUEST_BYTES
_BROKEN = failure(UserError("the body is cut short, or its chunks are malformed"))


class Transport(AsyncIORSGIApp):
    def __init__(self, routes: Routes, *adapter_arguments: Any) -> None:
        super().__init__(routes, *adapter_arguments)
        self._answer = routes.answer
        self._slow_lane = ThreadPoolExecutor(1)

    def on_request(self, proto: HTTPProtocol, scope: Scope) -> None:
        headers = scope.headers

        def reply(body: bytes | None) -> None:
            proto.write_bytes(*self._answer(scope.method, scope.path, headers, body))

        def received(body: bytes | None) -> None:
            if body and (len(body) > _INLINE_BYTES or "content-encoding" in headers):
                self._slow_lane.submit(reply, body)
            else:
                reply(body)

        stated = headers.get("content-length", "")
        size = int(stated) if stated.isdecimal() and "transfer-encoding" not in headers else None
        if size is not None and size <= limits.REQUEST_BYTES:
            proto.read(received, lambda: proto.write_bytes(*_BROKEN))
        else:
            _Upload(proto, received, size is not None).read()


class _Upload:
    """A body whose size is too large or not stated, read piece by piece."""

    def __init__(
        self, proto: HTTPProtocol, received: Callable[[bytes | None], None], too_large: bool
    ) -> None:
        self._proto, self._reader, self._received = proto, proto.reader(), received
        self._size = 0
        self._kept: bytearray | None = bytearray()
        if too_large:
            self._refuse()

    def read(self) -> None:
        self._reader.read(self._add, self._break_off)

    def _add(self, piece: bytes, last: bool) -> None:
        self._size += len(piece)
        if self._kept is not None and self._size > limits.REQUEST_BYTES:
            self._refuse()
        if self._kept is not None:
            self._kept += piece
            if last:
                self._received(bytes(self._kept))
        if not last and self._size < _DRAINED_BYTES:
            self.read()

    def _break_off(self) -> None:
        if self._kept is not None:
            self._proto.write_bytes(*_BROKEN)

    def _refuse(self) -> None:
        self._kept = None
        self._received(None)
