"""A model's inputs, and the values that stand for a missing one."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from clickforest.pipeline.features import Feature
from clickforest.pipeline.values.cells import numbers_among

Row = Mapping[str, Any]
_SCALARS = (str, int, float, np.number, Decimal)


class Inputs:
    def __init__(self, inputs: Mapping[str, Feature]) -> None:
        self.inputs = inputs
        words = [word for feature in inputs.values() for word in feature.missing]
        self.missing = {*words, *numbers_among(words)}

    def blanked(self, cells: Iterable[Any]) -> list[Any]:
        if not (missing := self.missing):
            return list(cells)
        return [None if isinstance(cell, _SCALARS) and cell in missing else cell for cell in cells]
