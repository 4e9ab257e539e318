"""One id per row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from clickforest.pipeline.features.base import (
    CONSTANT,
    Columns,
    Feature,
    IdFeature,
    Op,
    Output,
    Step,
)
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.canonical import canonicalize

if TYPE_CHECKING:
    from clickforest.pipeline.encoding.graph import Graph
    from clickforest.pipeline.encoding.schema import Layout, Schema


class OneId(Feature):
    """A column with one token per row, which is looked up in the block of its name."""

    def plain(self, value: Any) -> Any:
        return canonicalize(value)

    def clean(self, raw: pa.Array) -> pa.Array:
        return cells.ids(self.name, raw)

    def tokens(self, column: pa.Array, vocabulary: str) -> pa.Array:
        return column

    def encode(self, columns: Columns, schema: "Schema", ids: Sequence[np.ndarray]) -> Output:
        return Output(ids=[schema.lookup(self.name, columns[self.name])])

    def steps(self, schema: "Schema") -> list[Step]:
        return [Step(Op.ID, [self.name], self.name)]


class Categorical(OneId, IdFeature):
    """One id per row."""

    kind: Literal["categorical"] = "categorical"
    holds_ids = packs = True

    def example(self, tokens: list[str], random: np.random.Generator) -> Any:
        return tokens[0]

    def declare(self, layout: "Layout") -> None:
        self._reserve(layout)
        layout.add_field(self.name, self)

    def remark_if_constant(self, field: str) -> str | None:
        return CONSTANT

    @classmethod
    def graph(cls, features: Sequence["Categorical"], graph: "Graph") -> None:
        names = [feature.name for feature in features]
        graph.ids.append(graph.lookup(names, graph.matrix(names)))
