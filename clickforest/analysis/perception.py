"""What the network attends to and sees in the rows to explain. TensorFlow is loaded only if so."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from clickforest.analysis.explanation import Saliency
from clickforest.analysis.given import Given
from clickforest.analysis.reference import run_folder
from clickforest.models.manifest import NetworkManifest
from clickforest.models.registry import models
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values import images
from clickforest.runtime import imports
from clickforest.runtime.errors import UserError
from clickforest.serving.scorer import Scorer

if TYPE_CHECKING:
    from clickforest.analysis.inside import Inside

Pictures = dict[str, list[bytes]]


def stored_pictures(records: Records, name: str, encoded: Encoded) -> list[bytes]:
    first = records.schema.block(name).first
    numbers = (encoded.ids[:, records.schema.fields[name].slot] - first - RESERVED).tolist()
    stored, wanted = images.stored(images.store_path(records.folder, first)), set(numbers)
    found = {
        i: data for i, data in zip(range(max(wanted) + 1), stored, strict=False) if i in wanted
    }
    return [found.get(number, b"") for number in numbers]


def pictures_of(given: Given, notes: list[str]) -> Pictures:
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


def _needs_lists(model: str, schema: Schema) -> bool:
    """As a model that attends to histories does."""
    refuses = models()[model].refuses if model in models() else None
    lists = {field.feature.name for field in schema.lists}
    return bool(refuses and refuses([f for f in schema.features.values() if f.name not in lists]))


def _kinds(schema: Schema) -> dict[str, str]:
    return {name: feature.kind for name, feature in schema.inputs.items()}


def inside_of(scorer: Scorer, notes: list[str]) -> "Inside | None":
    """The network, if it is the engine or has something to add, since loading it takes seconds."""
    folder, schema = run_folder(scorer) / "network", scorer.schema
    if scorer.engine == "forest":
        shows = scorer.schema.has_images
        if not shows and all(field.block == field.name for field in schema.lists):
            return None
        if not folder.exists():
            notes.append(f"attention and saliency need {folder}, which is not there")
            return None
        members = NetworkManifest.read(folder, verify=False).members
        if not shows and not any(_needs_lists(m.name, schema) for m in members):
            return None
    imports.tensorflow()
    from clickforest.analysis.inside import Inside

    inside = Inside(folder)
    if _kinds(inside.schema) != _kinds(scorer.schema):
        if scorer.engine != "forest":
            raise UserError(f"{folder} takes other columns than {scorer.folder}; train again")
        notes.append(f"there is no attention or saliency: {folder} takes other columns")
        return None
    return inside


def check_same(scorer: Scorer, inside: "Inside", scores: np.ndarray, given: Given) -> None:
    """The SavedModel is explained through the network that it was exported from."""
    gap = np.abs(scores - given.scores).max() / max(np.abs(scores).max(), 1)
    if inside.schema.blocks != scorer.schema.blocks or gap > 1e-4:
        raise UserError(
            f"{scorer.folder} was not exported from the run's present network; "
            "`clickforest train` exports that"
        )


def attention(inside: "Inside", encoded: Encoded, given: Given) -> Iterator[tuple[Any, ...]]:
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


def saliency(
    inside: "Inside", encoded: Encoded, given: Given, pictures: Pictures
) -> Iterator[Saliency]:
    for field, *arrays in zip(inside.fields, inside.pixels, inside.saliency(encoded), strict=True):
        each = zip(given.places.tolist(), pictures[field.name], *arrays, strict=True)
        yield from (Saliency(row, field.name, x, heat) for row, data, x, heat in each if data)
