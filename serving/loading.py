"""Opens an exported version as a scorer."""

from pathlib import Path

import numpy as np

from clickforest.runtime import imports
from clickforest.runtime.errors import UserError
from clickforest.serving import stores
from clickforest.serving.live.places import StateChoice, state_folder
from clickforest.serving.locations import find
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.scorer import Scorer

_TOLERANCE = 1e-4  # float32 sums differ this much at most between processors
_ONE_STEP = 0.02  # about one row in 5,000 then crosses a tree's threshold


def load(
    directory: Path | str,
    engine: str = "forest",
    *,
    version: int | None = None,
    read_files: bool = True,
    state: StateChoice = None,
) -> Scorer:
    """A scorer whose files are whole, and which gives the scores that were stored with it.

    Without `read_files`, no value in a row is ever taken for a path. `state` is where observed
    events and table updates are kept: a folder, a Valkey or Redis URL, or "memory". By default it
    is the run's `state` folder.
    """
    model = load_model(directory, engine, version, read_files)
    if not model.schema.events:
        return model
    scorer = with_state(model, state, state_folder(directory, engine))
    if imports.is_imported("pandas"):
        scorer.warm_up()
    return scorer


def load_model(
    directory: Path | str,
    engine: str = "forest",
    version: int | None = None,
    read_files: bool = True,
) -> Scorer:
    """The engine alone: its rows must have the columns of side tables, counters and histories."""
    with stores.opened(directory, [engine]) as folder:
        return load_folder(find(folder, engine, version), engine, read_files)


def with_state(model: Scorer, state: StateChoice, default_folder: Path = Path()) -> Scorer:
    """The scorer that fills in those columns, for a model that has any."""
    if not model.schema.events:
        return model
    from clickforest.serving.live.opening import journal_for
    from clickforest.serving.live.scorer import LiveScorer

    return LiveScorer(model, journal_for(state, default_folder))


def load_folder(folder: Path, engine: str, read_files: bool) -> Scorer:
    manifest = VersionManifest.read(folder)
    if manifest.engine != engine:
        raise UserError(f"{folder} holds the {manifest.engine} engine, not {engine}")
    try:
        scorer = checked(folder, manifest, read_files)
    except ValueError as error:  # which NumPy raises for an array that holds a pickle
        raise UserError(f"{folder} cannot be used: {error}") from None
    if imports.is_imported("pandas"):  # Otherwise the warm-up would spend 0.3 s importing it.
        scorer.warm_up()
    return scorer


def checked(folder: Path, manifest: VersionManifest, read_files: bool = True) -> Scorer:
    scorer: Scorer
    if manifest.engine == "forest":
        from clickforest.serving.forest.scorer import ForestScorer

        scorer = ForestScorer.open(folder, manifest)
    else:
        from clickforest.serving.savedmodel import SavedModelScorer

        scorer = SavedModelScorer(folder, manifest, read_files)
    rows, expected = manifest.samples.rows, np.array(manifest.samples.scores)
    found = scorer.score_many(rows)
    unit = max(np.abs(expected).max(), 1)
    *others, worst = np.sort(np.abs(found - expected))
    others.append(abs(scorer.score(rows[0]) - found[0]))
    if not (np.max(others) <= _TOLERANCE * unit and worst <= _ONE_STEP * unit):
        raise UserError("it does not give the sample scores that were stored with it")
    return scorer
