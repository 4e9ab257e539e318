"""How much two texts have in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa

from clickforest.pipeline.features.base import Columns, Feature, FeatureLayout, Op, Output, Step
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.values import words
from clickforest.pipeline.values.arrays import buffers, distinct

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph


class Overlap(Feature):
    """The share of each text's words and trigrams that the other has, in or out of vocabulary;
    whether the second has the first's first, last and every word; and the first's length."""

    kind: Literal["overlap"] = "overlap"
    has_column = has_ids = False

    of: tuple[str, str]
    """Two text features, the query first."""

    def link(self, features: Mapping[str, Feature]) -> Self:
        for name in self.of:
            self._refer(name, features, ["text"])
        return self

    def declare(self, layout: FeatureLayout) -> None:
        layout.add_values(self, [f"{self.name}.{measure}" for measure in words.OVERLAPS])

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        a, b = (_spans(columns[name]) for name in self.of)
        out = np.empty((len(a[1]), len(words.OVERLAPS)), np.float32)
        words.overlap_all(*a, *b, layout.folding, words.TextBuffers.new(), out)
        return Output(values=list(out.T))

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.OVERLAP, self.of, "", f"{self.name}.{words.OVERLAPS[0]}")]

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        for feature in features:
            a, b = _matches(*(graph.text_tokens(name, False) for name in feature.of))
            grams = _matches(*(graph.text_tokens(name, True) for name in feature.of))
            shares = [
                tf.reduce_sum(found, 1) / tf.maximum(tf.cast(found.row_lengths(), tf.float32), 1)
                for found in (a, b, *grams, a[:, :1], a[:, -1:])
            ]
            length = tf.math.log1p(tf.cast(a.row_lengths(), tf.float32)) / 2
            every = tf.cast(shares[0] > 1 - 1e-4, tf.float32)
            graph.values.append(4 * tf.stack([*shares, every, length], 1) - 2)


def _spans(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes, and where each row's starts and ends."""
    values, index = distinct(column)
    data, offsets = buffers(values)
    return data, np.column_stack([offsets[:-1], offsets[1:]])[index]


def _matches(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """For each token of either text, 1 if the other text of its row has it."""
    import tensorflow as tf

    tokens, numbers = tf.unique(tf.concat([a[1], b[1]], 0), tf.int64)
    rows = tf.concat([tf.repeat(tf.range(tf.size(n, tf.int64)), n) for n in (a[0], b[0])], 0)
    pairs, index = tf.unique(rows * tf.size(tokens, tf.int64) + numbers)
    in_a, in_b = index[: tf.size(a[1])], index[tf.size(a[1]) :]

    def found(lengths: Tensor, own: Tensor, other: Tensor) -> Tensor:
        hits = tf.math.unsorted_segment_sum(tf.ones_like(other), other, tf.size(pairs))
        marks = tf.cast(tf.gather(hits, own) > 0, tf.float32)
        return tf.RaggedTensor.from_row_lengths(marks, lengths, validate=False)

    return found(a[0], in_a, in_b), found(b[0], in_b, in_a)
