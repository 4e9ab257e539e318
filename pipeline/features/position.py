"""Where an item was shown. It changes the chance of a click, but not the item's worth."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from clickforest.pipeline.features.base import Columns, FeatureLayout, Op, Output, Step
from clickforest.pipeline.features.numeric import Numeric
from clickforest.pipeline.layout.vocabulary import RESERVED

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


class Position(Numeric):
    """A slot's number, the lowest first. A model adds the slot's effect to its logit, and learns
    nothing else from it. A row without one is scored as in the first slot."""

    kind: Literal["position"] = "position"  # type: ignore[assignment]
    is_position = True
    has_ids = is_counted = False

    def declare(self, layout: FeatureLayout) -> None:
        layout.reserve(self.name, len(self.edges or ()) + 1)
        layout.add_field(self.name, self)

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        [rows] = super().encode(columns, layout, ids).ids
        return Output(ids=[rows.clip(layout.blocks[self.name].first + RESERVED)])

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.POSITION, [self.name], self.name, "", self._constants())]

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        super().graph(features, graph)
        graph.values.pop()
        firsts = graph.firsts([feature.name for feature in features])
        graph.ids[-1] = tf.maximum(graph.ids[-1], firsts + RESERVED)
