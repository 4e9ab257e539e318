"""A model's inputs, and the Python values that its job treats as missing."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from clickforest.pipeline.features import Feature
from clickforest.pipeline.values.missing import numbers_among

Row = Mapping[str, Any]
_SCALARS = (str, int, float, np.number, Decimal)


class Inputs:
    def __init__(self, inputs: Mapping[str, Feature]) -> None:
        self.inputs = inputs
        markers = [marker for feature in inputs.values() for marker in feature.missing]
        self.missing = {*markers, *numbers_among(markers)}

    def blanked(self, cells: Iterable[object]) -> list[object]:
        """With None for each missing value."""
        missing = self.missing
        if not missing:
            return list(cells)
        return [None if isinstance(cell, _SCALARS) and cell in missing else cell for cell in cells]
