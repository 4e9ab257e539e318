"""The options of `serve` that each worker needs."""

from pathlib import Path
from typing import NamedTuple

ShadowChoice = int | str | None


class Options(NamedTuple):
    directory: Path
    engine: str
    name: str
    shadow: ShadowChoice = None
    """A held version's number, or "held" for the newest held one at any time."""
