"""`explain`: each field's share of a row's score, and what the network attends to and sees."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from clickforest.analysis.explain import inputs
from clickforest.analysis.explain.explanation import Explanation, tables
from clickforest.analysis.explain.shapley import FeatureGroups
from clickforest.analysis.training_records import run_folder, training_records
from clickforest.models.manifest import NetworkManifest
from clickforest.models.registry import models
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.runtime import imports
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.scoring.sources import Source, SourceReader
from clickforest.serving import loading
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.scorer import Scorer
from clickforest.serving.stores import accepts_url
from clickforest.serving.versions import ENGINES

if TYPE_CHECKING:
    from clickforest.models.trained import Trained


@accepts_url(*ENGINES, "network", "records")
def explain(
    directory: Folder,
    source: Source,
    engine: str = "forest",
    *,
    rows: int = 10,
    images: str | None = None,
    skip_lines: int | None = None,
) -> Explanation:
    """Explains the first `rows` rows of the source, by Shapley values against training rows.

    Attention and saliency come from the network, whichever engine's score is explained.
    """
    if rows < 1:
        raise UserError("the number of rows to explain must be at least 1")
    scorer = loading.load_model(Path(directory), engine)
    task = scorer.manifest.task
    reading = SourceReader(scorer, source, images, skip_lines)
    given = inputs.read(reading, rows)
    notes = reading.notes()
    records = training_records(
        scorer, notes, "the baseline is the mean of these rows, not of training rows: "
    )
    encoded = scorer.encoder.from_dicts(given.cells)
    background = inputs.background(records, encoded)
    pool = Encoded.concat([encoded, background])

    def forest_logits(mixed: Encoded) -> np.ndarray:
        assert isinstance(scorer, ForestScorer)
        return task.inverse_link(scorer.score_encoded(mixed))

    logits: Callable[[Encoded], np.ndarray] = forest_logits
    events, maps = [], []
    trained = _load_networks(scorer, notes)
    if trained:
        from clickforest.analysis.explain import attention, saliency
        from clickforest.analysis.explain.networks import NetworksOnRows

        files = inputs.read_images(given, notes)
        networks = NetworksOnRows(trained, Encoder(trained.schema).from_dicts(given.cells), files)
        events = list(attention.events(networks, given))
        maps = list(saliency.maps(networks, given, files))
        if scorer.engine != "forest":
            networks.check_exported_as(scorer, given.scores)
            files = inputs.add_background_images(files, records, background)
            networks = NetworksOnRows(trained, pool, files)
            pool, logits = networks.encoded, networks.logits

    groups = FeatureGroups(scorer.schema)
    shares = groups.shapley(logits, pool, len(given.cells))
    scores, contributions = tables(given, groups, logits(pool), shares)
    weights = pd.DataFrame(events, columns=["row", "history", "position", "item", "weight"])
    return Explanation(engine, task, scores, contributions, weights, maps, notes)


def _load_networks(scorer: Scorer, notes: list[str]) -> "Trained | None":
    """Only if they are the engine or have something to add, since TensorFlow takes seconds."""
    folder, schema = run_folder(scorer) / "network", scorer.schema
    if scorer.engine == "forest":
        if not schema.has_images and all(field.block == field.name for field in schema.lists):
            return None
        if not folder.exists():
            notes.append(f"attention and saliency need {folder}, which is not there")
            return None
        members = NetworkManifest.read(folder, verify=False).members
        if not schema.has_images and not any(_needs_lists(m.name, schema) for m in members):
            return None
    imports.tensorflow()
    from clickforest.models.trained import Trained

    trained = Trained.load(folder)
    if _kinds(trained.schema) == _kinds(schema):
        return trained
    if scorer.engine != "forest":
        raise UserError(f"{folder} takes other columns than {scorer.folder}; train again")
    notes.append(f"there is no attention or saliency: {folder} takes other columns")
    return None


def _needs_lists(model: str, schema: Schema) -> bool:
    """As a model that attends to histories does."""
    refuses = models()[model].refuses if model in models() else None
    lists = {field.feature.name for field in schema.lists}
    return bool(refuses and refuses([f for f in schema.features.values() if f.name not in lists]))


def _kinds(schema: Schema) -> dict[str, str]:
    return {name: feature.kind for name, feature in schema.inputs.items()}
