"""An embedding that the user already has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from clickforest.pipeline.features.base import Columns, Feature, FeatureLayout, Op, Output, Step
from clickforest.pipeline.features.numeric import as_float32
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.values import cells
from clickforest.runtime import limits
from clickforest.runtime.errors import BadValue

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

CLIP = 100.0


def rows_of_numbers(
    name: str, raw: pa.Array, separator: str, size: int, blank: float
) -> np.ndarray:
    """float32 [rows, size], from lists or delimited text."""
    if raw.type == pa.list_(pa.float32(), size) and not raw.null_count:
        return raw.flatten().to_numpy(zero_copy_only=False).reshape(-1, size)
    lengths, items = cells.items(name, raw, separator)
    if len(wrong := np.flatnonzero((lengths != size) & (lengths != 0))):
        reasons = [f"a vector has {n} numbers, not {size}" for n in lengths[wrong]]
        raise BadValue(name, wrong.tolist(), reasons)
    try:
        numbers = as_float32(cells.numbers(name, items))
    except BadValue as error:
        raise cells.in_rows(error, lengths) from None
    matrix = np.full((len(raw), size), blank, np.float32)
    matrix[lengths > 0] = numbers.reshape(-1, size)
    return matrix


class Vector(Feature):
    """A fixed number of numbers. A missing vector, or an element that is not finite, is zero."""

    kind: Literal["vector"] = "vector"
    holds_numbers = holds_lists = True
    tensor_type = "float32"
    has_ids = False
    converts = True
    fitted = ("scale",)

    size: int | None = Field(None, ge=1, le=limits.LIST_ITEMS)
    """By default, the length in the first training rows."""
    separator: str = Field("|", min_length=1)
    scale: SkipJsonSchema[float | None] = None
    """One factor for all elements, so that angles between vectors are kept."""

    def plain(self, value: object) -> object:
        if isinstance(value, str) and value and cells.is_plain(value):
            return list(map(float, value.split(self.separator)))
        return super().plain(value)

    def clean(self, raw: pa.Array) -> pa.Array:
        matrix = rows_of_numbers(self.name, raw, self.separator, self.size or 0, 0)
        matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), self.size)

    def needs_sample(self) -> bool:
        return self.scale is None

    def fit(self, sample: pa.Array) -> Self:
        sizes = np.abs(sample.flatten().to_numpy())
        typical = np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else 1.0
        return self.model_copy(update={"scale": 1 / float(typical)})

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return (random.normal(size=self.size) / (self.scale or 1)).tolist()

    def declare(self, layout: FeatureLayout) -> None:
        layout.add_values(self, [f"{self.name}.{i}" for i in range(self.size or 0)])

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        matrix = columns[self.name].flatten().to_numpy().reshape(-1, self.size)
        return Output(values=list((matrix.astype(np.float64) * self.scale).clip(-CLIP, CLIP).T))

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [
            Step(Op.VECTOR, [self.name], "", f"{self.name}.0", [self.size or 0, self.scale or 1])
        ]

    def tensor_shape(self) -> list[int | None]:
        return [None, self.size]

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        return column.flatten().to_numpy().reshape(len(column), -1)

    def example_spec(self) -> object:
        import tensorflow as tf

        return tf.io.FixedLenFeature([self.size], tf.float32, [0.0] * (self.size or 0))

    def blank_in_graph(self, given: Tensor) -> Tensor:
        return given

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        for feature in features:
            x = tf.cast(graph.inputs[feature.name], tf.float64)
            x = tf.where(tf.math.is_finite(x), x, tf.zeros_like(x)) * feature.scale
            graph.values.append(tf.cast(tf.clip_by_value(x, -CLIP, CLIP), tf.float32))
