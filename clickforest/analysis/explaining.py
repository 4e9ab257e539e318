"""`explain`: each field's part in a row's score, and what the network attends to."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clickforest.analysis import perception
from clickforest.analysis.explanation import Explanation
from clickforest.analysis.given import Given, read
from clickforest.analysis.mixing import Logits, Mixer
from clickforest.analysis.reference import own_records
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.scoring.sources import Source, SourceReader
from clickforest.serving import loading
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.scorer import ForestScorer

_BACKGROUND = 128
_ATTENTION = ["row", "history", "position", "item", "weight"]


def _background(records: Records) -> Encoded:
    """Training rows, with negatives in the share that they had before any were dropped."""
    pool = records.sample("train", 16 * _BACKGROUND)
    odds = np.where(pool.label > 0, records.manifest.negative_rate, 1.0)
    order = np.argsort(np.random.default_rng(0).exponential(size=pool.rows) / odds)
    chosen = pool.encoded.take(order[:_BACKGROUND])
    return Encoded.of(chosen.ids, chosen.values, chosen.lists())


def _shown(cell: Any) -> str:
    if isinstance(cell, list):
        return "|".join(map(_shown, cell))
    if isinstance(cell, float):
        return "" if cell != cell else repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _tables(
    mixer: Mixer, logits: Logits, pool: Encoded, given: Given
) -> tuple[pd.DataFrame, pd.DataFrame]:
    count, whole = len(given.cells), logits(pool)
    scores = {"score": given.scores, "logit": whole[:count], "baseline": whole[count:].mean()}
    each = zip(given.places, given.cells, mixer.shapley(logits, pool, count), strict=True)
    contributions = [
        (row, name, " + ".join(_shown(cells.get(column)) for column in part), share)
        for row, cells, shares in each
        for name, part, share in zip(mixer.names, mixer.parts, shares, strict=True)
    ]
    return (
        pd.DataFrame({"row": given.places, **scores}),
        pd.DataFrame(contributions, columns=["row", "field", "value", "contribution"]),
    )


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
    scorer = loading.load(Path(directory), engine)
    reading = SourceReader(scorer, source, images, skip_lines)
    given, records = read(reading, rows), own_records(scorer)
    own, notes = scorer.encoder.from_dicts(given.cells), reading.notes()
    if isinstance(records, str):
        notes.append(f"the baseline is the mean of these rows, not of training rows: {records}")
        others = own.take(slice(_BACKGROUND))
    else:
        others = _background(records)
    task, pool = scorer.manifest.task, Encoded.concat([own, others])
    attention, saliency = [], []
    if inside := perception.inside_of(scorer, notes):
        pictures = perception.pictures_of(given, notes)
        shown = inside.show(Encoder(inside.schema).from_dicts(given.cells), pictures)
        attention = list(perception.attention(inside, shown, given))
        saliency = list(perception.saliency(inside, shown, given, pictures))
        if not isinstance(scorer, ForestScorer):
            perception.check_same(scorer, inside, task.link(inside.logits(shown)), given)
            for name, some in pictures.items():
                if isinstance(records, str):
                    some += some[:_BACKGROUND]
                else:
                    some += perception.stored_pictures(records, name, others)
            pool = inside.show(pool, pictures)

    def logits(encoded: Encoded) -> np.ndarray:
        if isinstance(scorer, ForestScorer):
            return task.inverse_link(scorer.score_encoded(encoded))
        assert inside
        return inside.logits(encoded)

    tables = _tables(Mixer(scorer.schema), logits, pool, given)
    attended = pd.DataFrame(attention, columns=_ATTENTION)
    return Explanation(engine, task, *tables, attended, saliency, notes)
