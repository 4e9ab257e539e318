"""Free text, as bags of words and of letter trigrams."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue

from clickforest.pipeline.features.base import (
    Columns,
    Feature,
    FeatureLayout,
    Op,
    Output,
    Step,
    Vocabulary,
)
from clickforest.pipeline.values import cells, words
from clickforest.pipeline.values.arrays import buffers, distinct, from_buffers
from clickforest.pipeline.values.canonical import canonicalize

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


def _split(column: pa.Array, table: np.ndarray, trigrams: bool) -> tuple[np.ndarray, pa.Array]:
    """Each row's number of tokens, and the tokens. A repeated text is split once."""
    values, index = distinct(column)
    lengths, data, offsets = words.split_all(*buffers(values), table, trigrams)
    tokens = from_buffers(data, offsets)
    return (lengths, tokens) if isinstance(index, slice) else cells.spread(lengths, tokens, index)


class Text(Feature, Vocabulary):
    """Free text in any script, of which the first 1,000 characters count."""

    kind: Literal["text"] = "text"
    holds_words = True

    units: list[Literal["words", "trigrams"]] = Field(["words", "trigrams"], min_length=1)
    """Each becomes a field, whose embeddings are averaged."""

    def _fields(self) -> dict[str, bool]:
        return {f"{self.name}.{unit}": unit == "trigrams" for unit in self.units}

    def plain(self, value: object) -> object:
        return canonicalize(value)

    def clean(self, raw: pa.Array) -> pa.Array:
        return cells.texts(self.name, raw)

    def vocabularies(self) -> dict[str, Vocabulary]:
        return dict.fromkeys(self._fields(), self)

    def tokens(self, column: pa.Array, vocabulary: str) -> pa.Array:
        return _split(column, words.fold_table(), self._fields()[vocabulary])[1]

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return " ".join(tokens)

    def declare(self, layout: FeatureLayout) -> None:
        for name in self._fields():
            layout.reserve(name)
            layout.add_field(name, self, many=True)

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        lists = []
        for name, trigrams in self._fields().items():
            lengths, tokens = _split(columns[self.name], layout.folding, trigrams)
            lists.append((lengths, layout.lookup(name, tokens)))
        return Output(lists=lists)

    def steps(self, layout: FeatureLayout) -> list[Step]:
        fields = self._fields().items()
        return [Step(Op.TEXT, [self.name], name, "", [trigrams]) for name, trigrams in fields]

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        for feature in features:
            for name, trigrams in feature._fields().items():
                lengths, tokens = graph.text_tokens(feature.name, trigrams)
                graph.lists.append((lengths, graph.lookup([name], tokens)))
