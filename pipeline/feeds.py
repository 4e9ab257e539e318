"""Clean columns as the arrays that the SavedModel takes."""

import re

import numpy as np
import pyarrow as pa

from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import IdList
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.features.vector import Vector
from clickforest.pipeline.native import distinct
from clickforest.pipeline.schema import Schema

PACKED = ("id", "number")
"""The forms whose columns the `packed` signature takes as one matrix each."""


def input_names(schema: Schema) -> dict[str, str]:
    """Each column's name in the signatures, which allow few characters and ignore letter case."""
    names: dict[str, str] = {}
    for column in schema.inputs:
        name = re.sub(r"[^A-Za-z0-9_]", "_", column)
        name = name if re.match("[A-Za-z]", name) else f"x{name}"
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names


def _strings(column: pa.Array) -> np.ndarray:
    values, index = distinct(column)
    return values.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)[index]


def feed(feature: Feature, column: pa.Array) -> np.ndarray:
    if isinstance(feature, IdList):
        lengths, items = feature.newest(column)
        padded = np.full((len(column), lengths.max(initial=1)), b"", object)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = _strings(items)
        return padded
    if isinstance(feature, Vector):
        return column.flatten().to_numpy().reshape(len(column), -1)
    if isinstance(feature, Time):
        return column.to_numpy() * feature.per_second
    return column.to_numpy() if feature.form == "number" else _strings(column)


def packed_groups(schema: Schema) -> list[list[str]]:
    """The columns of each input of the `packed` signature."""
    groups: dict[object, list[str]] = {}
    for name, feature in schema.inputs.items():
        groups.setdefault(feature.form if feature.form in PACKED else (name,), []).append(name)
    return list(groups.values())
