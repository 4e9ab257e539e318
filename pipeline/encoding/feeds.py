"""Clean columns as the arrays that the SavedModel takes."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.native import distinct

PACKED = ("id", "number")
"""The forms whose columns the `packed` signature takes as one matrix each."""


def input_names(schema: Schema) -> dict[str, str]:
    """Each column's name in the signatures, which allow few characters and ignore letter case."""
    names: dict[str, str] = {}
    # Reserved words go last, so that `class` does not take the name of a column `class_`.
    for column in sorted(schema.inputs, key=_is_reserved):
        name = re.sub(r"[^A-Za-z0-9_]", "_", column)
        name = name if re.match("[A-Za-z]", name) else f"x{name}"
        while _is_reserved(name) or name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names


def _is_reserved(name: str) -> bool:
    """TensorFlow makes each input a keyword argument of a Python method."""
    return keyword.iskeyword(name) or name == "self"


def _strings(column: pa.Array) -> np.ndarray:
    values, index = distinct(column)
    return values.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)[index]


def feed(feature: Any, column: pa.Array) -> np.ndarray:
    if feature.form == "ids":
        lengths, items = feature.newest(column)
        padded = np.full((len(column), lengths.max(initial=1)), b"", object)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = _strings(items)
        return padded
    if feature.form == "vector":
        return column.flatten().to_numpy().reshape(len(column), -1)
    if feature.form == "time":
        return column.to_numpy() * feature.per_second
    return column.to_numpy() if feature.form == "number" else _strings(column)


def packed_groups(schema: Schema) -> list[list[str]]:
    """The columns of each input of the `packed` signature."""
    groups: dict[object, list[str]] = {}
    for name, feature in schema.inputs.items():
        groups.setdefault(feature.form if feature.form in PACKED else (name,), []).append(name)
    return list(groups.values())


def packed(schema: Schema, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The inputs of the `packed` signature, from each column's feed."""
    return [
        np.stack([feeds[name] for name in group], axis=1)
        if schema.inputs[group[0]].form in PACKED
        else feeds[group[0]]
        for group in packed_groups(schema)
    ]
