"""The folder in which a command changes a run: the run's own, or a mirror of its URL."""

import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickforest.pipeline.stored.manifest import key_of
from clickforest.pipeline.stored.mirror import Mirror, shown_as
from clickforest.repository import ledger
from clickforest.repository.claim import Claim
from clickforest.repository.lock import MARK, claimed, locked, refuse_foreign
from clickforest.runtime import atomic, object_store, storage
from clickforest.runtime.storage import Folder
from clickforest.serving.versions import ENGINES, HELD

_FOLDERS = (*ENGINES, HELD, "network", "networks", "records", "reports")
_FILES = (ledger.NAME, "metrics.json", "report.html", "reports/*/report.html", "inputs/*.parquet")
_CHECKPOINTS = "checkpoints"


class Workspace:
    """A run on a disk."""

    url: str | None = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def held(self, wait: bool = False) -> Iterator[None]:
        """Holds a run's folder that is new, empty or ours."""
        with claimed(self.folder, wait):
            yield

    @contextmanager
    def held_again(self) -> Iterator[None]:
        """Holds a folder that is known to be a run's."""
        with locked(self.folder):
            yield

    def push(self) -> None:
        """Makes the changes so far last, if the process is killed."""


class RemoteWorkspace(Workspace):
    """A run in an object store. Between commands, its mirror keeps only checkpoints."""

    url: str

    def __init__(self, url: str) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        super().__init__(cache / "clickforest" / key_of(object_store.endpoint(), url))
        self.url = url
        self.scratch = f"{url}/{MARK}/scratch"

    @contextmanager
    def held(self, wait: bool = False) -> Iterator[None]:
        names = {entry.url.rpartition("/")[2] for entry in object_store.entries(self.url)}
        # A copy of a run may lack the mark, as a store keeps no empty folder.
        if names and ledger.NAME not in names and any(map(self._holds_objects, names)):
            refuse_foreign(self.url, names)
        with self.held_again():
            yield

    @contextmanager
    def held_again(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with shown_as(self.folder, self.url), locked(self.folder):
            self._claim = Claim(self.url, self._holder())
            self._mirror = Mirror(self.url, self.folder, private=[_CHECKPOINTS])
            try:
                with self._claim.held():
                    self._pull()
                    yield
                    self.push()
            finally:
                self._clear()

    def push(self) -> None:
        self._claim.check()
        self._mirror.push()

    def _holds_objects(self, name: str) -> bool:
        """Removing objects leaves the markers of their folders."""
        url = f"{self.url}/{name}"
        return object_store.is_object(url) or bool(object_store.objects(url))

    def _holder(self) -> str:
        path = self.folder / MARK / "holder"
        if not path.exists():
            atomic.replace_file(path, uuid.uuid4().hex.encode())
        return f"{socket.gethostname()}-{path.read_text()}"

    def _pull(self) -> None:
        with storage.create(f"{self.url}/{MARK}/lock"):
            pass  # marks the folder as ours, and any copy of it
        self._clear()
        self._mirror.clear_unfinished()
        storage.remove_tree(self.scratch)
        self._mirror.pull_folders(self._mirror.list_folders(_FOLDERS))
        self._mirror.pull_files(_FILES)

    def _clear(self) -> None:
        shutil.rmtree(self.folder / MARK / "staged", ignore_errors=True)
        for path in self.folder.iterdir():
            if path.is_file():
                path.unlink()
            elif path.name not in (MARK, _CHECKPOINTS):
                shutil.rmtree(path)


def workspace_for(place: Folder) -> Workspace:
    url = storage.url_of(place)
    return RemoteWorkspace(url) if url else Workspace(storage.local(place, "the run's folder"))
