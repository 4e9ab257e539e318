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

from clickforest.pipeline.stored import origin
from clickforest.pipeline.stored.mirror import shown_as
from clickforest.serving.loading import load_folder, with_state
from clickforest.serving.scorer import Scorer
from clickforest.serving.server.loaded_versions import LoadedVersions
from clickforest.serving.server.metrics import exposition
from clickforest.serving.server.options import Options
from clickforest.serving.server.replies import Reply
from clickforest.serving.server.routes import Routes
from clickforest.serving.server.worker_status import Report, WorkerStatus

TICK_SECONDS = 0.25


class Worker:
    def __init__(self, options: Options, status_folder: Path) -> None:
        self._options = options
        self._versions = LoadedVersions(options, self._load)
        self._status = WorkerStatus(status_folder)
        self._routes = Routes(options.name, self._versions, self._metrics, options.takes_writes)
        self._writing = threading.Lock()

    def start(self) -> Routes:
        # Ctrl-C reaches the whole group; the supervisor stops a worker that is still loading.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # Once granian has finished its requests. Its threads abort if Python is torn down first.
        atexit.register(os._exit, 0)
        # Reporting has its own thread so that it goes on during a long load.
        _repeat(self._report)
        self._follow()
        while self._versions.serving is None:
            time.sleep(TICK_SECONDS)
            self._follow()
        self._write_report()
        _repeat(self._follow)
        if self._options.shadow is not None:
            threading.Thread(target=self._routes.shadow_queue.run, daemon=True).start()
        return self._routes

    def _load(self, folder: Path) -> Scorer:
        with shown_as(folder, origin.url_of(folder) or str(folder)):
            scorer = load_folder(folder, self._options.engine, read_files=False)
        scorer = with_state(scorer, self._options.state)
        scorer.warm_up()
        return scorer

    def _follow(self) -> None:
        self._versions.follow(self._status.others)

    def _report(self) -> None:
        supervisor = multiprocessing.parent_process()
        if supervisor is not None and not supervisor.is_alive():
            # It was killed outright, and nobody else would free the port or the folder.
            shutil.rmtree(self._status.folder, ignore_errors=True)
            os._exit(1)
        self._write_report()

    def _write_report(self) -> None:
        versions = self._versions
        with self._writing:
            # `newest` is set first, so in this order a start never reads as failed.
            refused, newest = versions.refused, versions.newest
            serving = versions.serving.version if versions.serving else None
            counts = [*self._routes.counts(), *versions.usage().items(), *versions.score_counts()]
            counts += versions.serving.state_gauges() if versions.serving else []
            self._status.write(Report(serving, newest, refused, counts))

    def _metrics(self) -> Reply:
        # Only written counts are summed, so no later answer from another worker can be lower.
        self._write_report()
        return exposition(self._status.reports())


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
