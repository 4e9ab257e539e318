"""The label column: which of its values mean a click."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.values import cells, labels
from clickforest.pipeline.values.arrays import distinct
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.settings import Settings, Texts


class LabelOptions(Settings):
    task: Literal["click", "regression"] = "click"
    positive: Texts = []
    """The label's values for a click, where they are not plain."""
    negative: Texts = []
    after: str | None = None
    """The label that must have happened first, as a click before a purchase."""
    time: str | None = None
    """The column of the time at which it happened, for one that may come late."""


class Label(LabelOptions):
    column: str
    may_be_blank: bool = False
    """A blank one is then unknown."""
    known_share: float = 1.0
    """Of the rows in which it can happen."""
    delays: list[tuple[float, float]] = []
    rate: float = 0.0
    """For a late one: `delays.curve`, and its rate once all have come."""

    def clean(self, raw: pa.Array) -> pa.Array:
        """Numbers for regression, and otherwise canonical words."""
        if self.task == "regression":
            numbers = cells.numbers(self.column, raw)
            usable = (np.abs(numbers) < 1e30) | (np.isnan(numbers) & self.may_be_blank)
            cells.refuse(self.column, raw, ~usable, "is not a usable target")
            return pa.array(numbers)
        values, index = distinct(cells.texts(self.column, raw))
        values = cells.ids(self.column, labels.fold(values))
        if not self.may_be_blank:
            cells.refuse(self.column, raw, np.array(pc.equal(values, ""))[index], "is no label")
        values = values.dictionary_encode()
        return values if isinstance(index, slice) else values.take(index)

    def fit(self, counts: Mapping[str, int], place: Callable[[str], str]) -> Self:
        """With `positive` and `negative` filled in. `place` tells where a word is first seen."""
        if self.task == "regression":
            return self
        counts = {word: count for word, count in counts.items() if word}
        if not counts:
            raise UserError(f"the label {quoted(self.column)} is blank in every row")
        positive = self.clean(pa.array(self.positive, pa.string())).to_pylist()
        negative = self.clean(pa.array(self.negative, pa.string())).to_pylist()
        if not positive and not negative:
            positive, negative = labels.infer(counts)
        common = labels.by_frequency(counts)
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
        targets = {"": np.nan} | dict.fromkeys(self.negative, 0) | dict.fromkeys(self.positive, 1)
        known = np.array([word in targets for word in words], bool)[index]
        cells.refuse(self.column, column, ~known, "is not a value that the label had in training")
        return np.array([targets.get(word, 0) for word in words], np.float32)[index]
