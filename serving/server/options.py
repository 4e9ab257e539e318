"""The options of `serve` that each worker needs."""

from pathlib import Path
from typing import NamedTuple

from clickforest.serving.live.places import MEMORY

ShadowChoice = int | str | None


class Options(NamedTuple):
    directory: Path
    engine: str
    name: str
    shadow: ShadowChoice = None
    """A held version's number, or "held" for the newest held one at any time."""
    state: str = MEMORY
    """Where events and table updates are kept."""
    takes_writes: bool = False
