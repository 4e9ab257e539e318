"""A bounded queue for the requests that are too large to answer on the spot."""

import threading
from concurrent.futures import ThreadPoolExecutor


class RequestQueue:
    """One thread, and a bound on the bytes of the requests that are uploading, waiting or running.

    A request counts with the bytes that have arrived, so a stalled upload keeps nobody out.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._sizes: dict[object, int] = {}
        self._total = 0
        self._lock = threading.Lock()
        self.submit = ThreadPoolExecutor(1).submit

    def has_room(self, size: int) -> bool:
        return self._total + size <= self._most_bytes

    def hold(self, request: object, size: int) -> bool:
        """Sets a request's size, unless that would pass the bound."""
        with self._lock:
            growth = size - self._sizes.get(request, 0)
            if not self.has_room(growth):
                return False
            self._sizes[request] = size
            self._total += growth
            return True

    def release(self, request: object) -> None:
        with self._lock:
            self._total -= self._sizes.pop(request, 0)
