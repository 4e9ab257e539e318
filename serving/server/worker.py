"""One serving process: it loads a version, and only then does granian let it listen."""

import atexit
import multiprocessing
import os
import shutil
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import granian.rsgi.impl

from clickforest.serving.loading import load_folder
from clickforest.serving.scorer import Scorer
from clickforest.serving.server.board import Report, WorkerStatus
from clickforest.serving.server.metrics import exposition
from clickforest.serving.server.options import Options
from clickforest.serving.server.replies import Reply
from clickforest.serving.server.routes import Routes
from clickforest.serving.server.shelf import LoadedVersions
from clickforest.serving.server.transport import Transport

TICK_SECONDS = 0.25


class Worker:
    def __init__(self, options: Options, board: Path) -> None:
        self._options = options
        self._shelf = LoadedVersions(options, self._load)
        self._board, self._board_folder = WorkerStatus(board), board
        self._routes = Routes(options.name, self._shelf, self._metrics)
        self._posting = threading.Lock()

    def start(self) -> Routes:
        # Ctrl-C reaches the whole group; the supervisor stops a worker that is still loading.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # Once granian has finished its requests. Its threads abort if Python is torn down first.
        atexit.register(os._exit, 0)
        # Reporting has its own thread so that it goes on during a long load.
        _repeat(self._report)
        self._follow()
        while self._shelf.serving is None:
            time.sleep(TICK_SECONDS)
            self._follow()
        self._post()
        _repeat(self._follow)
        if self._options.shadow is not None:
            threading.Thread(target=self._routes.shadow_queue.run, daemon=True).start()
        return self._routes

    def _load(self, folder: Path) -> Scorer:
        scorer = load_folder(folder, self._options.engine, read_files=False)
        scorer.warm_up()
        return scorer

    def _follow(self) -> None:
        self._shelf.follow(self._board.others)

    def _report(self) -> None:
        supervisor = multiprocessing.parent_process()
        if supervisor is not None and not supervisor.is_alive():
            # It was killed outright, and nobody else would free the port or the folder.
            shutil.rmtree(self._board_folder, ignore_errors=True)
            os._exit(1)
        self._post()

    def _post(self) -> None:
        shelf = self._shelf
        with self._posting:
            # The shelf sets `newest` first, so in this order a start never reads as failed.
            refused, newest = shelf.refused, shelf.newest
            serving = shelf.serving.version if shelf.serving else None
            counts = [*self._routes.counts(), *shelf.usage().items(), *shelf.score_counts()]
            self._board.post(Report(serving, newest, refused, counts))

    def _metrics(self) -> Reply:
        # Only posted counts are summed, so no later answer from another worker can be lower.
        self._post()
        return exposition(self._board.reports())


def start(options: Options, board: Path) -> Routes:
    """Granian calls this in each new process, and wraps the result in its adapter for asyncio."""
    # It has no option for another adapter.
    vars(granian.rsgi.impl)["AsyncIORSGIApp"] = Transport
    return Worker(options, board).start()


def _repeat(task: Callable[[], None]) -> None:
    def forever() -> None:
        while True:
            time.sleep(TICK_SECONDS)
            try:
                task()
            except Exception:
                with suppress(OSError):
                    traceback.print_exc()

    threading.Thread(target=forever, daemon=True).start()
