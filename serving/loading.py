"""Opens an exported version as a scorer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.pipeline.errors import UserError
from clickforest.pipeline.stored import manifest
from clickforest.serving import versions
from clickforest.serving.scorer import Scorer

_TOLERANCE = 1e-4  # float32 sums differ this much at most between processors
_ONE_STEP = 0.02  # about one row in 5,000 then crosses a tree's threshold


def find(directory: Path | str, engine: str, version: int | None = None) -> Path:
    """`directory` is a run's folder, an engine's, or one version's."""
    directory = Path(directory)
    if (directory / manifest.NAME).exists():
        return directory if version is None else directory.with_name(str(version))
    if directory.name == engine and not (directory / engine).exists():
        directory = directory.parent
    if (newest := versions.latest(directory, engine)) is None:
        raise UserError(f"{directory} has no {engine} version; `clickforest run` makes one")
    return newest if version is None else newest.with_name(str(version))


def load(
    directory: Path | str,
    engine: str = "forest",
    *,
    version: int | None = None,
    read_files: bool = True,
) -> Scorer:
    """A scorer whose files are whole, and which gives the scores that were stored with it.

    Without `read_files`, no value in a row is ever taken for a path.
    """
    folder = find(directory, engine, version)
    facts = manifest.read(folder, "version")
    if facts["engine"] != engine:
        raise UserError(f"{folder} holds the {facts['engine']} engine, not {engine}")
    try:
        return checked(folder, facts, read_files)
    except ValueError as error:  # which NumPy raises for an array that holds a pickle
        raise UserError(f"{folder} cannot be used: {error}") from None


def checked(folder: Path, facts: Mapping[str, Any], read_files: bool = True) -> Scorer:
    scorer: Scorer
    if facts["engine"] == "forest":
        from clickforest.serving.forest.scorer import ForestScorer

        scorer = ForestScorer.open(folder, facts)
    else:
        from clickforest.serving.savedmodel import SavedModelScorer

        scorer = SavedModelScorer(folder, facts, read_files)
    rows, expected = facts["samples"]["rows"], np.array(facts["samples"]["scores"])
    found, unit = scorer.score_many(rows), max(np.abs(expected).max(), 1)
    *others, worst = np.sort(np.abs(found - expected))
    others.append(abs(scorer.score(rows[0]) - found[0]))
    if not (np.max(others) <= _TOLERANCE * unit and worst <= _ONE_STEP * unit):
        raise UserError("it does not give the sample scores that were stored with it")
    return scorer
