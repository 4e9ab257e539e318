"""What is decided about one column."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Guess:
    kind: str | None
    """None if the column is left out."""
    note: str
    options: dict[str, Any] = field(default_factory=dict)
