"""Where a model's observed events and table updates are kept."""

import hashlib
import os
from pathlib import Path

from clickforest.runtime import storage
from clickforest.serving import locations, stores
from clickforest.serving.versions import HELD

MEMORY = "memory"
StateChoice = str | os.PathLike[str] | None


def state_folder(directory: storage.Folder, engine: str) -> Path:
    """The default. All versions and both engines of a run share it."""
    if url := storage.url_of(directory):
        place = stores.Place.of(url)
        name = hashlib.sha256((place.top if place.is_in_run else url).encode()).hexdigest()[:16]
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        return Path(home, "clickforest", name)
    folder = Path(directory).absolute()
    if not locations.is_version(folder):
        return locations.run_folder(folder, engine) / "state"
    if folder.parent.name != engine:  # a copy, which must itself stay as it is
        return folder.with_name(f"{folder.name}-state")
    run = folder.parent.parent
    return (run.parent if run.name == HELD else run) / "state"
