"""One id per row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import JsonValue

from clickforest.pipeline.features.base import (
    CONSTANT,
    Columns,
    Feature,
    FeatureLayout,
    IdFeature,
    Op,
    Output,
    Step,
)
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.canonical import canonicalize

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


class OneId(Feature):
    """A column with one token per row, which is looked up in the block of its name."""

    def plain(self, value: object) -> object:
        return canonicalize(value)

    def clean(self, raw: pa.Array) -> pa.Array:
        return cells.ids(self.name, raw)

    def tokens(self, column: pa.Array, vocabulary: str) -> pa.Array:
        return column

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        block = layout.block(self.name)
        rows, hashes = layout.vocabulary_table.rows_and_hashes(block, columns[self.name])
        return Output(ids=[rows], hashes=[hashes])

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.ID, [self.name], self.name)]


class Categorical(OneId, IdFeature):
    """One id per row."""

    kind: Literal["categorical"] = "categorical"
    holds_ids = packs = True

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return tokens[0]

    def declare(self, layout: FeatureLayout) -> None:
        self._reserve(layout)
        layout.add_field(self.name, self)

    def remark_if_constant(self, field: str) -> str | None:
        return CONSTANT

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        names = [feature.name for feature in features]
        graph.ids.append(graph.lookup(names, graph.matrix(names)))
