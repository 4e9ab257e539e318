"""`explain`: each field's part in a row's score, and what the network attends to."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickforest.analysis.explanation import Explanation, Saliency
from clickforest.analysis.mixing import Logits, Mixer, logits_of
from clickforest.analysis.reference import own_records, run_folder
from clickforest.pipeline import calibration, images, manifest, quiet
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.lexicon import RESERVED
from clickforest.pipeline.records import Records
from clickforest.pipeline.storage import Folder
from clickforest.scoring.sources import Reading, Source, image_paths, scores_of
from clickforest.serving import loading
from clickforest.serving.encoder import Encoder
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.scorer import Scorer

if TYPE_CHECKING:
    from clickforest.analysis.inside import Inside

_BACKGROUND = 128
_ATTENTION = ["row", "history", "position", "item", "weight"]
Pictures = dict[str, list[bytes]]


class _Given(NamedTuple):
    """The rows to explain."""

    places: np.ndarray
    cells: list[dict[str, Any]]
    scores: np.ndarray
    paths: dict[str, list[str]]
    """Of each image field's pictures."""


def _read(reading: Reading, limit: int) -> _Given:
    scorer = reading.scorer

    def score(table: pa.Table, folder: str) -> tuple[pa.Table, np.ndarray, str]:
        return table, scores_of(scorer, table, folder), folder

    pieces = list(reading.first(score, limit))
    if not (found := [piece.result for piece in pieces if piece.result]):
        raise UserError("there are no rows to explain")
    paths = {
        name: [path for table, _, at in found for path in image_paths(scorer, table, name, at)]
        for name, form in scorer.inputs.items()
        if form == "image"
    }
    return _Given(
        np.flatnonzero(np.concatenate([piece.good for piece in pieces])),
        [row for table, _, _ in found for row in table.to_pylist()],
        np.concatenate([scores for _, scores, _ in found]),
        paths,
    )


def _background(records: Records) -> Encoded:
    """Training rows, with negatives in the share that they had before any were dropped."""
    pool = records.sample("train", 16 * _BACKGROUND)
    odds = np.where(pool.label > 0, records.facts["negative_rate"], 1.0)
    order = np.argsort(np.random.default_rng(0).exponential(size=pool.rows) / odds)
    chosen = pool.encoded.take(order[:_BACKGROUND])
    return Encoded.of(chosen.ids, chosen.values, chosen.lists())


def _stored_pictures(records: Records, name: str, encoded: Encoded) -> list[bytes]:
    first = records.schema.block(name).first
    numbers = (encoded.ids[:, records.schema.fields[name].slot] - first - RESERVED).tolist()
    stored, wanted = images.stored(images.store_path(records.folder, first)), set(numbers)
    found = {
        i: data for i, data in zip(range(max(wanted) + 1), stored, strict=False) if i in wanted
    }
    return [found.get(number, b"") for number in numbers]


def _pictures(given: _Given, notes: list[str]) -> Pictures:
    """The forest scores a picture by its name, so one that cannot be read only lacks its map."""
    loaded, faults = {"": b""}, []
    for path in dict.fromkeys(path for paths in given.paths.values() for path in paths if path):
        try:
            loaded[path] = images.check(images.read(path))
        except ValueError as error:
            faults.append(f"{path} {error}")
    if faults:
        notes.append(f"{len(faults):,} images have no saliency map: {faults[0]}")
    return {name: [loaded.get(p, b"") for p in paths] for name, paths in given.paths.items()}


def _inside(scorer: Scorer, notes: list[str]) -> "Inside | None":
    """The network, if it is the engine or has something to add, since loading it takes seconds."""
    folder, schema = run_folder(scorer) / "network", scorer.schema
    if scorer.engine == "forest":
        shows = "image" in scorer.inputs.values()
        if not shows and all(field.block == field.name for field in schema.lists):
            return None
        if not folder.exists():
            notes.append(f"attention and saliency need {folder}, which is not there")
            return None
        members = manifest.read(folder, "network", verify=False)["members"]
        if not shows and all(member["model"]["name"] != "din" for member in members):
            return None
    quiet.tensorflow()
    from clickforest.analysis.inside import Inside

    inside = Inside(folder)
    if {name: f.form for name, f in inside.schema.inputs.items()} != scorer.inputs:
        if scorer.engine != "forest":
            raise UserError(f"{folder} takes other columns than {scorer.folder}; train again")
        notes.append(f"there is no attention or saliency: {folder} takes other columns")
        return None
    return inside


def _check_same(scorer: Scorer, inside: "Inside", scores: np.ndarray, given: _Given) -> None:
    """The SavedModel is explained through the network that it was exported from."""
    gap = np.abs(scores - given.scores).max() / max(np.abs(scores).max(), 1)
    if inside.schema.blocks != scorer.schema.blocks or gap > 1e-4:
        raise UserError(
            f"{scorer.folder} was not exported from the run's present network; "
            "`clickforest train` exports that"
        )


def _attention(inside: "Inside", encoded: Encoded, given: _Given) -> Iterator[tuple[Any, ...]]:
    for names, weights in inside.attention(encoded):
        events = []
        for name in names:
            feature: Any = inside.schema.features[name]
            column = feature.clean(feature.from_python([row[name] for row in given.cells]))
            lengths, items = feature.newest(column)
            events.append(items.to_pylist())
        places = [(row, i) for row, n in zip(given.places, lengths, strict=True) for i in range(n)]
        for (row, position), weight, *parts in zip(places, weights.tolist(), *events, strict=True):
            yield row, " + ".join(names), position, " + ".join(parts), weight


def _saliency(
    inside: "Inside", encoded: Encoded, given: _Given, pictures: Pictures
) -> Iterator[Saliency]:
    for field, *arrays in zip(inside.fields, inside.pixels, inside.saliency(encoded), strict=True):
        each = zip(given.places.tolist(), pictures[field.name], *arrays, strict=True)
        yield from (Saliency(row, field.name, x, heat) for row, data, x, heat in each if data)


def _shown(cell: Any) -> str:
    if isinstance(cell, list):
        return "|".join(map(_shown, cell))
    if isinstance(cell, float):
        return "" if cell != cell else repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _tables(
    mixer: Mixer, logits: Logits, pool: Encoded, given: _Given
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
    reading = Reading(scorer, source, images, skip_lines)
    given, records = _read(reading, rows), own_records(scorer)
    own, notes = scorer.encoder.from_dicts(given.cells), reading.notes()
    if isinstance(records, str):
        notes.append(f"the baseline is the mean of these rows, not of training rows: {records}")
        others = own.take(slice(_BACKGROUND))
    else:
        others = _background(records)
    regression, pool = scorer.facts["label"]["task"] == "regression", Encoded.concat([own, others])
    attention, saliency = [], []
    if inside := _inside(scorer, notes):
        pictures = _pictures(given, notes)
        shown = inside.show(Encoder(inside.schema).from_dicts(given.cells), pictures)
        attention = list(_attention(inside, shown, given))
        saliency = list(_saliency(inside, shown, given, pictures))
        if not isinstance(scorer, ForestScorer):
            _check_same(scorer, inside, calibration.scores(inside.logits(shown), regression), given)
            for name, some in pictures.items():
                if isinstance(records, str):
                    some += some[:_BACKGROUND]
                else:
                    some += _stored_pictures(records, name, others)
            pool = inside.show(pool, pictures)

    def logits(encoded: Encoded) -> np.ndarray:
        if isinstance(scorer, ForestScorer):
            return logits_of(scorer.score_encoded(encoded), regression)
        assert inside
        return inside.logits(encoded)

    tables = _tables(Mixer(scorer.schema), logits, pool, given)
    attended = pd.DataFrame(attention, columns=_ATTENTION)
    return Explanation(engine, regression, *tables, attended, saliency, notes)
