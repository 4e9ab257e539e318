"""A journal in a folder, for the processes of one machine: SQLite, a bell file and snapshots."""

import mmap
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from filelock import FileLock

from clickforest.runtime import atomic
from clickforest.runtime.errors import Unavailable
from clickforest.serving.live import journal
from clickforest.serving.live.journal import Entries, Journal, Stream

_BUSY_SECONDS = 30


class FolderJournal(Journal):
    """A position is the number of bytes up to an entry's end."""

    def __init__(self, folder: Path) -> None:
        """Raises OSError if the folder cannot be written."""
        self.folder, self._lock = folder, threading.Lock()
        self._connections: dict[int, sqlite3.Connection] = {}
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lock"), (folder / "bell").open("a+b") as file:
            file.truncate(8)
            self.bell = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
            with self._database() as database:
                database.execute("PRAGMA journal_mode = WAL")
                for stream in get_args(Stream):
                    columns = "position INTEGER PRIMARY KEY, entry BLOB"
                    database.execute(f"CREATE TABLE IF NOT EXISTS {stream} ({columns})")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """A forked process must not use its parent's connection."""
        try:
            with self._lock:
                if os.getpid() not in self._connections:
                    self._connections[os.getpid()] = self._connect()
                yield self._connections[os.getpid()]
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use the state in {self.folder}: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        path = self.folder / "journal.sqlite"
        database = sqlite3.connect(
            path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        database.execute("PRAGMA synchronous = NORMAL")  # it outlives a kill without a flush
        return database

    def __del__(self) -> None:
        if database := self._connections.get(os.getpid()):
            database.close()

    def append(self, stream: Stream, entry: bytes) -> bool:
        last = f"(SELECT coalesce(max(position), 0) FROM {stream})"
        with self._database() as database:
            insert = f"INSERT INTO {stream} VALUES ({last} + ?, ?)"
            position = database.execute(insert, (len(entry), entry)).lastrowid or 0
            self.bell[0] = 2 * position + (stream == "tables")
            if ended := journal.ends_a_segment(position, entry):
                oldest = position - journal.KEPT_SEGMENTS * journal.SEGMENT_BYTES
                database.execute(f"DELETE FROM {stream} WHERE position <= ?", (oldest,))
        return ended

    def read(self, stream: Stream, after: str) -> Entries:
        columns = "CAST(position AS TEXT), entry"
        query = f"SELECT {columns} FROM {stream} WHERE position > ? ORDER BY position LIMIT ?"
        with self._database() as database:
            return database.execute(query, (int(after), journal.ENTRIES_AT_ONCE)).fetchall()

    def save_snapshot(self, name: str, data: bytes) -> None:
        atomic.replace_file(self.folder / f"{name}.snapshot", data)
        with suppress(FileNotFoundError):  # another process is doing the same
            saved = sorted(self.folder.glob("*.snapshot"), key=os.path.getmtime)
            for path in saved[: -journal.KEPT_SNAPSHOTS]:
                path.unlink()

    def snapshot(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.folder / f"{name}.snapshot").read_bytes()
        return None
