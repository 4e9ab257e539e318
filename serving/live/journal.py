"""The journal: every event and table update that a model's scorers were given, in one order.

Each scorer keeps its own state in memory, and follows the journal. So scoring never waits for
another process or machine, and a new version can read the same events in its own way.
"""

from abc import ABC, abstractmethod
from typing import Literal

Stream = Literal["events", "tables"]
Entries = list[tuple[str, bytes]]
"""Each with its position."""

START = "0"
"""The position before the first entry."""
SEGMENT_BYTES = 64 << 20
"""After so many, a snapshot is due."""
KEPT_SEGMENTS, KEPT_SNAPSHOTS = 16, 4
ENTRIES_AT_ONCE = 256


class Journal(ABC):
    bell: memoryview
    """One number, which changes soon after any process has appended."""

    @abstractmethod
    def append(self, stream: Stream, entry: bytes) -> bool:
        """True if it ended a segment. The oldest one beyond KEPT_SEGMENTS is then dropped."""

    @abstractmethod
    def read(self, stream: Stream, after: str) -> Entries:
        """Up to ENTRIES_AT_ONCE."""

    def save_snapshot(self, name: str, data: bytes) -> None:  # noqa: B027
        """Keeps the KEPT_SNAPSHOTS that were saved last."""

    def snapshot(self, name: str) -> bytes | None:
        return None


def new_bell() -> memoryview:
    return memoryview(bytearray(8)).cast("Q")


def ends_a_segment(total_bytes: int, entry: bytes) -> bool:
    return total_bytes // SEGMENT_BYTES > (total_bytes - len(entry)) // SEGMENT_BYTES


class MemoryJournal(Journal):
    """For one scorer, which forgets all when it is dropped."""

    def __init__(self) -> None:
        self.bell, self._unread = new_bell(), {"events": Entries(), "tables": Entries()}

    def append(self, stream: Stream, entry: bytes) -> bool:
        self._unread[stream].append((START, entry))
        return False

    def read(self, stream: Stream, after: str) -> Entries:
        unread = self._unread[stream]
        return [unread.pop(0) for _ in unread[:ENTRIES_AT_ONCE]]
