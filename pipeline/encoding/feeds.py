"""The names of the SavedModel's inputs, and how its `packed` signature groups them."""

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.label_set import SCORE


def input_names(schema: Schema) -> dict[str, str]:
    """Each column's name in the signatures, which allow few characters and ignore letter case."""
    return _names(schema.inputs)


def output_names(labels: Sequence[str]) -> list[str]:
    names = _names([SCORE, *labels])
    return [names[label] for label in labels]


def _names(columns: Iterable[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    # Reserved words go last, so that `class` does not take the name of a column `class_`.
    for column in sorted(columns, key=_is_reserved):
        name = re.sub(r"[^A-Za-z0-9_]", "_", column)
        name = name if re.match("[A-Za-z]", name) else f"x{name}"
        while _is_reserved(name) or name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names


def _is_reserved(name: str) -> bool:
    """TensorFlow makes each input a keyword argument of a Python method."""
    return keyword.iskeyword(name) or name == "self"


def packed_groups(schema: Schema) -> list[list[str]]:
    """The columns of each input of the `packed` signature."""
    groups: dict[object, list[str]] = {}
    for name, feature in schema.inputs.items():
        groups.setdefault(feature.kind if feature.packs else (name,), []).append(name)
    return list(groups.values())


def packed(schema: Schema, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The inputs of the `packed` signature, from each column's feed."""
    return [
        np.stack([feeds[name] for name in group], axis=1)
        if schema.inputs[group[0]].packs
        else feeds[group[0]]
        for group in packed_groups(schema)
    ]
