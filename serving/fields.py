"""The keys of a caller's rows, and the values that stand for a missing one."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from clickforest.pipeline.errors import UserError, nearest, quoted
from clickforest.pipeline.features import Feature
from clickforest.pipeline.values.cells import numbers_among

Row = Mapping[str, Any]
_SCALARS = (str, int, float, np.number, Decimal)


class Fields:
    def __init__(self, inputs: Mapping[str, Feature]) -> None:
        self.inputs = inputs
        self._folded = {name.casefold(): name for name in inputs}
        words = [word for feature in inputs.values() for word in feature.missing]
        self.missing = {*words, *numbers_among(words)}

    def blanked(self, cells: Iterable[Any]) -> list[Any]:
        if not (missing := self.missing):
            return list(cells)
        return [None if isinstance(cell, _SCALARS) and cell in missing else cell for cell in cells]

    def check_keys(self, row: Row) -> None:
        """An absent key is a missing value, unless it is there in another letter case."""
        if type(row) is not dict and not isinstance(row, Mapping):
            raise UserError(f"a row is a dict of fields, not a {type(row).__name__}")
        for key in row.keys() - self.inputs.keys():
            name = self._folded.get(str(key).strip().casefold())
            if name is not None and name not in row:
                raise UserError(f"the field {quoted(key)} must be spelled {quoted(name)}")

    def check_fields(self, keys: Row, what: str) -> None:
        """Many rows that share no field with the model would all get one score."""
        self.check_keys(keys)
        if keys and self.inputs.keys().isdisjoint(keys):
            key = str(min(keys, key=str))
            hint = nearest(key, self.inputs)
            raise UserError(f"the {what} have no field of the model, only {quoted(key)}; {hint}")

    def check_candidates(self, rows: Sequence[Row]) -> set[str]:
        """Gives all their keys."""
        if set(map(type, rows)) != {dict}:
            for row in rows:
                self.check_keys(row)
        self.check_fields(dict.fromkeys(keys := set().union(*rows)), "candidates")
        return keys
