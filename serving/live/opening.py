"""Chooses the journal that a `state` setting names."""

from pathlib import Path

from clickforest.runtime.errors import UserError
from clickforest.serving.live.folder_journal import FolderJournal
from clickforest.serving.live.journal import Journal, MemoryJournal, Stream
from clickforest.serving.live.places import MEMORY, StateChoice


def journal_for(state: StateChoice, default_folder: Path) -> Journal:
    if state == MEMORY:
        return MemoryJournal()
    if isinstance(state, str) and "://" in state:
        from clickforest.serving.live.valkey_journal import ValkeyJournal

        return ValkeyJournal(state)
    folder = Path(state or default_folder)
    try:
        return FolderJournal(folder)
    except OSError as error:
        reason = f"cannot keep the state in {folder}: {error.strerror or error}"
        if state or folder.exists():
            raise UserError(f"{reason}; name another place in `state`") from None
        return _ReadOnly(reason)


class _ReadOnly(MemoryJournal):
    """For a version in a folder that cannot be written. It scores all the same."""

    def __init__(self, reason: str) -> None:
        super().__init__()
        self._reason = reason

    def append(self, stream: Stream, entry: bytes) -> bool:
        raise UserError(f"{self._reason}; name another place in `state`")
