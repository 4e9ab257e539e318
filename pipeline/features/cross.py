"""The combination of several fields' ids, hashed."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from clickforest.pipeline.encoding.vocabulary import RESERVED
from clickforest.pipeline.features.base import Columns, Feature, Op, Output, Step

if TYPE_CHECKING:
    from clickforest.pipeline.encoding.graph import Graph
    from clickforest.pipeline.encoding.schema import Layout, Schema


def mix(key: Any, part: Any) -> Any:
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

    def resolve(self, layout: "Layout", rows: int) -> Self:
        combinations = math.prod(layout.blocks[name].size for name in self.of)
        buckets = self.hash_buckets or min(32 * combinations, 4 * rows, 4_000_000)
        return self.model_copy(update={"hash_buckets": buckets})

    def declare(self, layout: "Layout") -> None:
        layout.reserve(self.name, self.hash_buckets, hashed=True)
        layout.add_field(self.name, self)

    def _parts(self, schema: "Schema") -> list[tuple[int, int]]:
        return [(schema.fields[name].slot, schema.blocks[name].first) for name in self.of]

    def _row(self, schema: "Schema", column: Any) -> Any:
        key = 0
        for slot, first in self._parts(schema):
            key = mix(key, column(slot) - first)
        return key % (self.hash_buckets or 1) + (schema.blocks[self.name].first + RESERVED)

    def encode(self, columns: Columns, schema: "Schema", ids: Sequence[np.ndarray]) -> Output:
        return Output(ids=[self._row(schema, lambda slot: ids[slot].astype(np.int64))])

    def steps(self, schema: "Schema") -> list[Step]:
        return [Step(Op.CROSS, [], self.name, "", np.ravel(self._parts(schema)).tolist())]

    @classmethod
    def graph(cls, features: Sequence["Cross"], graph: "Graph") -> None:
        import tensorflow as tf

        ids = tf.unstack(tf.cast(tf.concat(graph.ids, 1), tf.int64), axis=1)
        rows = [feature._row(graph.schema, ids.__getitem__) for feature in features]
        graph.ids.append(tf.cast(tf.stack(rows, 1), tf.int32))
