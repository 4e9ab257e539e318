"""The combination of several fields' ids, hashed."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from clickforest.pipeline.features.base import Columns, Feature, FeatureLayout, Op, Output, Step
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.layout.vocabulary import RESERVED

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


def mix(key: Tensor, part: Tensor) -> Tensor:
    """Folds one more id into a key. It serves int64 numbers, arrays and tensors alike."""
    key = ((key + part) * 1_103_515_245 + 12_345) % 2_147_483_647
    return (key * key + part) % 2_147_483_629


class Cross(Feature):
    """The combination of several categorical or numeric features, hashed."""

    kind: Literal["cross"] = "cross"
    has_column = False
    fitted = ("hash_buckets",)

    of: list[str] = Field(min_length=2)
    hash_buckets: PositiveInt | None = None
    """By default, enough to make collisions rare, up to four million."""

    def link(self, features: Mapping[str, Feature]) -> Self:
        for name in self.of:
            self._refer(name, features, ["categorical", "numeric"])
        return self

    def resolve(self, layout: FeatureLayout, rows: int) -> Self:
        combinations = math.prod(layout.blocks[name].size for name in self.of)
        buckets = self.hash_buckets or min(32 * combinations, 4 * rows, 4_000_000)
        return self.model_copy(update={"hash_buckets": buckets})

    def declare(self, layout: FeatureLayout) -> None:
        layout.reserve(self.name, self.hash_buckets, hashed=True)
        layout.add_field(self.name, self)

    def _parts(self, layout: FeatureLayout) -> list[tuple[int, int]]:
        return [(layout.fields[name].slot, layout.blocks[name].first) for name in self.of]

    def _row(self, layout: FeatureLayout, column: Callable[[int], Tensor]) -> Tensor:
        key = 0
        for slot, first in self._parts(layout):
            key = mix(key, column(slot) - first)
        return key % (self.hash_buckets or 1) + (layout.blocks[self.name].first + RESERVED)

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        return Output(ids=[self._row(layout, lambda slot: ids[slot].astype(np.int64))])

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.CROSS, [], self.name, "", np.ravel(self._parts(layout)).tolist())]

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        ids = tf.unstack(tf.cast(tf.concat(graph.ids, 1), tf.int64), axis=1)
        rows = [feature._row(graph.layout, ids.__getitem__) for feature in features]
        graph.ids.append(tf.cast(tf.stack(rows, 1), tf.int32))
