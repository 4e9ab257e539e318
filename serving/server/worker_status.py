"""Each worker's versions and counts, as a file that the other workers and the supervisor read.

Requests only add to their own worker's counts, so serving shares nothing between processes.
"""

import os
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

# A worker that has been silent for this long is stuck, and no other waits for it.
_SILENT_SECONDS = 30

Counts = list[tuple[tuple[str, ...], float]]
"""Each count under its Prometheus sample's name and its labels' values."""


class Report(msgspec.Struct):
    serving: int | None = None
    """The version that requests get, unless they name one."""
    newest: int | None = None
    """The highest version that this worker has loaded, which it will serve when all have it."""
    refused: dict[int, str] = {}
    counts: Counts = []
    pid: int = msgspec.field(default_factory=os.getpid)
    written: float = msgspec.field(default_factory=time.monotonic)

    def is_current(self) -> bool:
        try:
            os.kill(self.pid, 0)
        except OSError:
            return False
        return time.monotonic() - self.written < _SILENT_SECONDS


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """A container with a read-only root may have only its shared memory to write to."""
    for parent in None, "/dev/shm":
        with suppress(OSError):
            return tempfile.TemporaryDirectory(prefix="clickforest-", dir=parent)
    raise UserError("the server needs a folder that it can write to; name one in TMPDIR")


class WorkerStatus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own = folder / f"{uuid.uuid4().hex}.json"

    def write(self, report: Report) -> None:
        # A full disk must not stop the scoring.
        with suppress(OSError), storage.create(str(self._own)) as file:
            file.write(msgspec.json.encode(report))

    def reports(self) -> list[Report]:
        """Those of dead workers too, so that no counter ever falls."""
        found = []
        for path in self.folder.glob("*.json"):
            with suppress(OSError):
                found.append(msgspec.json.decode(path.read_bytes(), type=Report))
        return found

    def others(self) -> list[Report]:
        return [r for r in self.reports() if r.pid != os.getpid() and r.is_current()]
