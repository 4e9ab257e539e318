"""Claims a run's folder in an object store, so that one machine at a time changes it.

A store has no locks. Each comer writes an object, and then looks for those of others. Of two that
come at once, at least one sees the other and leaves.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clickforest.repository.lock import MARK
from clickforest.runtime import object_store, storage
from clickforest.runtime.errors import UserError

_RENEW_SECONDS = 30
_LAPSE_SECONDS = 300


class Claim:
    """`holder` is the same after a kill, so that the same machine need not wait for the lapse."""

    def __init__(self, url: str, holder: str) -> None:
        self._url, self._holder = url, holder
        self._claims = f"{url}/{MARK}/claims"
        self._own = f"{self._claims}/{holder}"

    @contextmanager
    def held(self) -> Iterator[None]:
        self._write()
        over = threading.Event()
        renewal = threading.Thread(target=self._renew, args=[over], daemon=True)
        renewal.start()
        try:
            self._refuse_others()
            yield
        finally:
            over.set()
            renewal.join()
            with suppress(OSError):  # it lapses
                object_store.remove(self._own)

    def check(self) -> None:
        if not object_store.is_object(self._own):
            raise UserError(
                f"another run took over {self._url} while this one was out of touch; "
                "give the command again"
            )

    def _write(self) -> None:
        with storage.create(self._own) as file:
            file.write(self._holder.encode())

    def _refuse_others(self) -> None:
        others = object_store.objects(self._claims)
        now = others.pop(self._holder).modified
        for holder, claim in others.items():
            if now - claim.modified < _LAPSE_SECONDS:
                raise UserError(
                    f"another run is using {self._url}, on {holder.rpartition('-')[0]}; wait for "
                    f"it, or stop it. A killed run's claim lapses in {_LAPSE_SECONDS // 60} minutes"
                )
            object_store.remove(claim.url)

    def _renew(self, over: threading.Event) -> None:
        while not over.wait(_RENEW_SECONDS):
            with suppress(OSError, UserError):
                self.check()
                self._write()
