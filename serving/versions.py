"""The numbered folders of an engine."""

from pathlib import Path

from clickforest.runtime.errors import UserError, nearest, quoted

ENGINES = ("forest", "savedmodel")
HELD = "held"
"""The folder, laid out like a run's, of the versions that were held back or rolled back."""


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise UserError(f"unknown engine {quoted(engine)}; {nearest(engine, ENGINES)}")


def versions(directory: Path | str, engine: str) -> list[int]:
    """Ascending. Some may be damaged."""
    check_engine(engine)
    folder = Path(directory) / engine
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def latest(directory: Path | str, engine: str) -> Path | None:
    numbers = versions(directory, engine)
    return Path(directory) / engine / str(numbers[-1]) if numbers else None
