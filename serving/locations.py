"""Finds a version's folder, given a run's folder, an engine's, or the version's own."""

from pathlib import Path

from clickforest.pipeline.stored import manifest
from clickforest.runtime.errors import UserError
from clickforest.serving import versions


def find(directory: Path | str, engine: str, version: int | None = None) -> Path:
    """The folder of `version`, or else of the newest one."""
    directory = Path(directory)
    if is_version(directory):
        return directory if version is None else directory.with_name(str(version))
    directory = run_folder(directory, engine)
    newest = versions.latest(directory, engine)
    if newest is None:
        raise UserError(f"{directory} has no {engine} version; `clickforest run` makes one")
    return newest if version is None else newest.with_name(str(version))


def version_folders(directory: Path, engine: str) -> dict[int, Path]:
    """By number, the newest first. A version's own folder stands for that version alone."""
    run = run_folder(directory, engine)
    numbers = versions.versions(run, engine)  # which also refuses an unknown engine
    if is_version(directory):
        return {number_of(directory): directory}
    return {number: run / engine / str(number) for number in reversed(numbers)}


def held_folder(directory: Path, engine: str) -> Path:
    """Where a run keeps the versions that are held back or rolled back, laid out like a run."""
    return run_folder(directory, engine) / versions.HELD


def run_folder(directory: Path, engine: str) -> Path:
    is_engine_folder = directory.name == engine and not (directory / engine).exists()
    return directory.parent if is_engine_folder else directory


def is_version(directory: Path) -> bool:
    return (directory / manifest.NAME).exists()


def number_of(folder: Path) -> int:
    """0 for a version's folder that was given another name."""
    return int(folder.name) if folder.name.isdecimal() else 0
