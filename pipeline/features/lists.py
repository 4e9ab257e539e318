"""Several ids per row: a set, or a sequence in time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, JsonValue

from clickforest.pipeline.features.base import (
    Columns,
    Feature,
    FeatureLayout,
    IdFeature,
    Op,
    Output,
    Step,
    Vocabulary,
)
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.layout.vocabulary import UNKNOWN
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.arrays import buffers, distinct, is_list
from clickforest.pipeline.values.canonical import canonicalize
from clickforest.runtime import limits
from clickforest.runtime.errors import BadValue

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

_TEXT_TYPES = (pa.string(), pa.large_string())


def lengths_of(column: pa.Array) -> np.ndarray:
    return np.diff(column.offsets.to_numpy())


class IdList(IdFeature):
    holds_ids = holds_lists = True

    separator: str = Field("|", min_length=1)
    """Between the items of delimited text. Blank items are padding, and are dropped."""
    max_length: int = Field(100, ge=1, le=limits.LIST_ITEMS)
    """A longer list keeps its last items."""

    @property
    def block(self) -> str:
        return self.name

    def plain(self, value: Any) -> object:
        if cells.is_listed(value):
            return [canonicalize(item) for item in value[: limits.LIST_ITEMS + 1]]
        return canonicalize(value)

    def as_requested(self, raw: pa.Array, layout: FeatureLayout) -> pa.Array:
        """Clients give one text a row the shape [rows, 1]. So a list's only item is delimited
        text, unless it is an id that the model knows."""
        if not is_list(raw.type) or raw.type.value_type not in _TEXT_TYPES:
            return raw
        lone = np.flatnonzero(pc.list_value_length(raw).fill_null(0).to_numpy() == 1)
        texts = raw.take(lone).flatten().cast(pa.large_string())
        delimited = np.array(pc.match_substring(texts, self.separator).fill_null(False), bool)
        block = layout.block(self.name)
        if not block.hashed and delimited.any():
            delimited &= layout.lookup(self.name, texts) == block.first + UNKNOWN
        if not delimited.any():
            return raw
        pieces = pc.split_pattern(texts.filter(delimited), self.separator)
        lists = pa.concat_arrays([part.cast(pa.large_list(texts.type)) for part in (raw, pieces)])
        order = np.arange(len(raw))
        order[lone[delimited]] = len(raw) + np.arange(len(pieces))
        return lists.take(order)

    def clean(self, raw: pa.Array) -> pa.Array:
        lengths, items = cells.items(self.name, raw, self.separator)
        try:
            items = cells.ids(self.name, items)
        except BadValue as error:
            raise cells.in_rows(error, lengths) from None
        values, index = distinct(items)
        real = (np.diff(buffers(values)[1]) > 0)[index]
        ends = np.concatenate([[0], real.cumsum()])[np.concatenate([[0], lengths.cumsum()])]
        return pa.LargeListArray.from_arrays(ends, items if real.all() else items.filter(real))

    def newest(self, column: pa.Array) -> tuple[np.ndarray, pa.Array]:
        lengths, items = lengths_of(column), column.flatten()
        if lengths.max(initial=0) > self.max_length:
            age = np.repeat(lengths.cumsum(), lengths) - np.arange(len(items))
            lengths, items = lengths.clip(max=self.max_length), items.filter(age <= self.max_length)
        return lengths, items

    def feeds(self, vocabulary: str) -> bool:
        return vocabulary == self.block

    def tokens(self, column: pa.Array, vocabulary: str) -> pa.Array:
        return self.newest(column)[1]

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return [*tokens]

    def declare(self, layout: FeatureLayout) -> None:
        if self.block == self.name:
            self._reserve(layout)
        layout.add_field(self.name, self, block=self.block, many=True)

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        lengths, items = self.newest(columns[self.name])
        return Output(lists=[(lengths, layout.lookup(self.name, items))])

    def steps(self, layout: FeatureLayout) -> list[Step]:
        peers = next((names for names in layout.timelines if self.name in names), [self.name])
        constants = [self.max_length, layout.fields[peers[0]].slot, *self.separator.encode()]
        return [Step(Op.IDS, [self.name], self.name, "", constants)]

    def tensor_shape(self) -> None:
        """Delimited text [rows], or padded items [rows, items]."""

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        lengths, items = self.newest(column)
        padded = np.full((len(column), lengths.max(initial=1)), b"", object)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = super().to_tensor(items)
        return padded

    def example_spec(self) -> object:
        import tensorflow as tf

        return tf.io.RaggedFeature(tf.string)

    def from_example(self, parsed: Tensor) -> Tensor:
        return parsed.to_tensor("")

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        for feature in features:
            lengths, items = graph.items(feature.name, feature.separator)
            age = tf.repeat(tf.cumsum(lengths), lengths) - tf.range(tf.size(items))
            items = tf.boolean_mask(items, age <= feature.max_length)
            lengths = tf.minimum(lengths, feature.max_length)
            graph.lists.append((lengths, graph.lookup([feature.name], items)))


class Set(IdList):
    """Several ids in no order. Their embeddings are averaged."""

    kind: Literal["set"] = "set"


class History(IdList):
    """Ids in time, oldest first."""

    kind: Literal["sequence"] = "sequence"

    of: str | None = None
    """The categorical feature, the candidate, whose vocabulary and embedding it shares."""
    max_length: int = Field(50, ge=1, le=limits.LIST_ITEMS)
    """A longer sequence keeps its newest items."""
    timeline: str | None = None
    """Sequences on one timeline describe the same events, and must be equally long. By default,
    those that nearly always are equally long in the first training rows share one."""

    @property
    def block(self) -> str:
        return self.of or self.name

    def link(self, features: Mapping[str, Feature]) -> Self:
        if self.of is not None:
            self._refer(self.of, features, ["categorical"])
        return self

    def vocabularies(self) -> dict[str, Vocabulary]:
        return {} if self.of else super().vocabularies()
