"""The label column: which of its values mean a click."""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.files import labels
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.arrays import distinct
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.settings import Settings

_WHOLE = (r"^([+-]?\d+)[.,]0+$", r"\1")


def _folded(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(words))


class Label(Settings):
    column: str
    task: str
    positive: list[str] = []
    negative: list[str] = []

    def clean(self, raw: pa.Array) -> pa.Array:
        """Numbers for regression, and otherwise words in one spelling."""
        if self.task == "regression":
            numbers = cells.numbers(self.column, raw)
            cells.refuse(self.column, raw, ~(np.abs(numbers) < 1e30), "is not a usable target")
            return pa.array(numbers)
        values, index = distinct(cells.texts(self.column, raw))
        values = cells.ids(self.column, pc.replace_substring_regex(_folded(values), *_WHOLE))
        cells.refuse(self.column, raw, np.array(pc.equal(values, ""))[index], "is no label")
        values = values.dictionary_encode()
        return values if isinstance(index, slice) else values.take(index)

    def fit(self, counts: Mapping[str, int], place: Callable[[str], str]) -> Self:
        """`place` tells where a word is first seen."""
        if self.task == "regression":
            return self
        positive, negative = (
            self.clean(pa.array(words, pa.string())).to_pylist()
            for words in (self.positive, self.negative)
        )
        common = sorted(counts, key=lambda word: (-counts[word], word))
        if not positive and not negative:
            positive, negative = labels.sides(common[:2])
        rest = [word for word in common if word not in positive + negative]
        positive, negative = positive or rest[:1], negative or rest[:1]
        for word in common:
            if word not in positive + negative:
                raise UserError(
                    f"{place(word)}: the label {quoted(self.column)} has a third value, "
                    f"{quoted(word)}, beside {quoted(positive[0])} and {quoted(negative[0])}; list "
                    "its values under `positive` and `negative`, or set `task: regression`"
                )
        return self.model_copy(update={"positive": positive, "negative": negative})

    def encode(self, column: pa.Array) -> np.ndarray:
        if self.task == "regression":
            return column.to_numpy().astype(np.float32)
        values, index = distinct(column)
        words = values.to_pylist()
        known = np.array([word in self.positive + self.negative for word in words], bool)[index]
        cells.refuse(self.column, column, ~known, "is not a value that the label had in training")
        return np.array([word in self.positive for word in words], np.float32)[index]
