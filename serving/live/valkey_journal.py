"""A journal in Valkey or Redis, for several machines: two streams, and snapshots as lists."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, get_args
from urllib.parse import urldefrag, urlsplit

from clickforest.runtime.errors import Unavailable, UserError
from clickforest.serving.live import journal
from clickforest.serving.live.journal import Entries, Journal, Stream

try:
    import valkey
except ImportError:
    raise UserError("a state in Valkey or Redis needs the `valkey` extra of clickforest") from None

_PART_BYTES = 32 << 20
_TIMEOUT_SECONDS, _WAIT_SECONDS = 5, 1


class ValkeyJournal(Journal):
    """The URL's fragment names the model, where several share a database."""

    def __init__(self, url: str) -> None:
        address, name = urldefrag(url)
        self.bell, self._prefix = journal.new_bell(), f"clickforest:{name or 'model'}"
        self._server = urlsplit(address).netloc.rpartition("@")[2]  # without its password
        try:
            self._client: Any = valkey.from_url(address, socket_timeout=_TIMEOUT_SECONDS)
        except ValueError as error:
            raise UserError(f"state: {error}") from None
        with self._connected():
            self._client.ping()
        self._listen()
        listen = weakref.WeakMethod(self._listen)
        os.register_at_fork(after_in_child=lambda: (listen() or int)())

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except valkey.ValkeyError as error:
            raise Unavailable(f"cannot use the state at {self._server}: {error}") from None

    def _listen(self) -> None:
        streams = {f"{self._prefix}:{stream}": journal.START for stream in get_args(Stream)}
        arguments = weakref.ref(self), self._client, streams
        threading.Thread(target=_ring_on_news, args=arguments, daemon=True).start()

    def append(self, stream: Stream, entry: bytes) -> bool:
        key, client = f"{self._prefix}:{stream}", self._client
        with self._connected():
            both = client.pipeline().xadd(key, {"entry": entry}).incrby(f"{key}:bytes", len(entry))
            position, total = both.execute()
            ended = journal.ends_a_segment(total, entry)
            if ended and client.rpush(f"{key}:segments", position) > journal.KEPT_SEGMENTS:
                client.xtrim(key, minid=client.lpop(f"{key}:segments"), approximate=False)
        return ended

    def read(self, stream: Stream, after: str) -> Entries:
        key = f"{self._prefix}:{stream}"
        with self._connected():
            found = self._client.xrange(key, f"({after}", count=journal.ENTRIES_AT_ONCE)
        return [(position.decode(), fields[b"entry"]) for position, fields in found]

    def save_snapshot(self, name: str, data: bytes) -> None:
        key, saved = f"{self._prefix}:snapshot:{name}", f"{self._prefix}:snapshots"
        parts = [data[start : start + _PART_BYTES] for start in range(0, len(data), _PART_BYTES)]
        with self._connected():
            whole = self._client.pipeline().delete(key).rpush(key, *parts)
            whole.lrem(saved, 0, key).rpush(saved, key).execute()
            if self._client.llen(saved) > journal.KEPT_SNAPSHOTS:
                self._client.delete(self._client.lpop(saved))

    def snapshot(self, name: str) -> bytes | None:
        with self._connected():
            return b"".join(self._client.lrange(f"{self._prefix}:snapshot:{name}", 0, -1)) or None


def _ring_on_news(
    owner: "weakref.ref[ValkeyJournal]", client: Any, streams: dict[str, str]
) -> None:
    """Until the journal is dropped. While the server is away the bell is silent, so that scoring
    goes on without waiting for it."""
    while owner():
        try:
            for key in streams:
                for position, _ in client.xrevrange(key, count=1):
                    streams[key] = position
            with suppress(AttributeError):
                owner().bell[0] += 1  # type: ignore[union-attr]
            while owner() and not client.xread(streams, count=1, block=1000 * _WAIT_SECONDS):
                pass
        except valkey.ValkeyError:
            time.sleep(_WAIT_SECONDS)
