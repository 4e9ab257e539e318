"""The label column: which of its values mean a click."""

import re
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline import cells
from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.native import distinct
from clickforest.pipeline.settings import Settings

_PLAIN_POSITIVE = ["1", "+1", "true", "yes", "y", "t"]
_PLAIN_NEGATIVE = ["0", "-1", "false", "no", "n", "f"]
_WHOLE = (r"^([+-]?\d+)[.,]0+$", r"\1")
_NEGATION = re.compile(r"(no|non|not|un)([^a-z]|click|$)")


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
            positive, negative = _guess(common[:2])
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


def _guess(words: list[str]) -> tuple[list[str], list[str]]:
    """The positive and negative spellings, from at most two words, the commoner first."""
    plain = [word for word in words if word in _PLAIN_POSITIVE + _PLAIN_NEGATIVE]
    if len(plain) == len(words) and len({word in _PLAIN_POSITIVE for word in words}) == len(words):
        zero = [word for word in ("0", "-1") if word in words] or ["0"]
        return _PLAIN_POSITIVE, zero + _PLAIN_NEGATIVE[2:]
    if len(cells.numbers_among(words)) == len(words):
        words = sorted(words, key=float)
    elif _NEGATION.match(words[-1]):
        words = words[::-1]
    return words[1:], words[:1]
