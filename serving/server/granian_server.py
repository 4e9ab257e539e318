"""Granian's server, changed where it has no option. Only this file uses its internals.

Granian spawns, replaces and stops the workers, but alone it would end the whole server when a
replacement dies within seconds, and could not say why a start failed.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from typing import Any

import granian.rsgi.impl
from granian.constants import Loops
from granian.log import LogLevels
from granian.rsgi import HTTPProtocol, Scope
from granian.server import MPServer

OnRequest = Callable[[HTTPProtocol, Scope], None]


class Server(MPServer):
    def __init__(self, address: str, port: int, workers: int) -> None:
        super().__init__(
            "clickforest",
            address=address,
            port=port,
            workers=workers,
            loop=Loops.asyncio,
            websockets=False,
            log_level=LogLevels.error,
            respawn_failed_workers=True,
            workers_kill_timeout=5,
            # Requests may queue while a version loads, and had better wait than fail.
            backpressure=4096,
            backpressure_timeout=10_000,
        )
        self.problem: str | None = None
        self.has_served = False

    def give_up(self, problem: str) -> None:
        self.problem = problem
        self.signal_handler_interrupt()

    def _respawn_workers(self, *arguments: Any, **options: Any) -> None:
        if not self.has_served:
            self.give_up("a worker died while loading the model; is there enough memory?")
            return
        super()._respawn_workers(*arguments, **options)
        self.respawned_wrks.clear()

    def shutdown(self, exit_code: int = 0) -> None:
        # After Ctrl-C a worker can end before it is told to, which granian takes for a failure.
        try:
            super().shutdown(exit_code)
        except SystemExit:
            if not self.interrupt_signal:
                raise


def bypass_asyncio() -> None:
    """Makes this worker call its application as a plain `on_request(protocol, scope)`."""

    class Adapter(granian.rsgi.impl.AsyncIORSGIApp):
        def __init__(self, app: OnRequest, loop: AbstractEventLoop, log_format: None) -> None:
            super().__init__(app, loop, log_format)
            self.on_request = app  # type: ignore[method-assign, assignment]

    vars(granian.rsgi.impl)["AsyncIORSGIApp"] = Adapter
