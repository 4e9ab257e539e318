"""One number per row, as a quantile bucket and as a scaled value."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from clickforest.pipeline.features.base import (
    CONSTANT,
    Columns,
    Feature,
    FeatureLayout,
    Op,
    Output,
    Step,
)
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED
from clickforest.pipeline.values import cells
from clickforest.runtime.jit import compiled, frozen, inlined

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

_CLIP = 6.0


@inlined
def apply(number: float, constants: np.ndarray) -> tuple[int, float]:
    """The bucket and the scaled value. `constants` are `scaling`, then `edges`."""
    x = np.float64(np.float32(number))
    if np.isnan(x):
        return MISSING, 0.0
    bucket = RESERVED
    for i in range(4, len(constants)):  # unsigned, it vectorises, and beats a binary search
        bucket += x >= constants[np.uint64(i)]
    z = (x - constants[0]) / constants[1]
    squashed = np.copysign(np.log(1.0 + abs(z)), z)
    return bucket, min(max((squashed - constants[2]) / constants[3], -_CLIP), _CLIP)


@compiled
def _apply_all(numbers: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    buckets, scaled = np.empty(len(numbers), np.int32), np.empty(len(numbers), np.float32)
    for i in range(len(numbers)):
        buckets[i], scaled[i] = apply(numbers[i], constants)
    return buckets, scaled


def as_float32(numbers: np.ndarray) -> np.ndarray:
    """Numbers are compared as float32 everywhere, because a tf.train.Example holds no more."""
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


class Numeric(Feature):
    """One number per row, as a quantile bucket and as a scaled value."""

    kind: Literal["numeric"] = "numeric"
    holds_numbers = packs = True
    tensor_type = "float32"
    fitted = ("edges", "scaling")

    buckets: int = Field(32, ge=1, le=1024)
    """The most quantile buckets."""
    edges: list[float] | None = None
    """Bucket edges, in place of quantiles. A value on an edge goes to the bucket above."""
    scaling: SkipJsonSchema[tuple[float, float, float, float] | None] = None
    """The median and spread, then the mean and deviation after the signed logarithm."""

    def plain(self, value: object) -> object:
        value = super().plain(value)
        return value if isinstance(value, int | float) else cells.as_float(value)

    def clean(self, raw: pa.Array) -> pa.Array:
        return pa.array(as_float32(cells.numbers(self.name, raw)))

    def needs_sample(self) -> bool:
        return self.scaling is None

    def fit(self, sample: pa.Array) -> Self:
        x = sample.to_numpy().astype(np.float64)
        x = np.sort(x[np.isfinite(x)]) if np.isfinite(x).any() else np.zeros(1)
        edges = as_float32(np.array(self.edges)) if self.edges is not None else self._cut(x)
        median = x[len(x) // 2]
        away = np.abs(x[x != median] - median)
        spread = np.median(away) if len(away) else 1.0
        squashed = np.sign(x - median) * np.log1p(np.abs(x - median) / spread)
        scaling = tuple(map(float, (median, spread, squashed.mean(), squashed.std() or 1.0)))
        return self.model_copy(update={"edges": np.unique(edges).tolist(), "scaling": scaling})

    def _cut(self, ordered: np.ndarray) -> np.ndarray:
        """Even buckets. A value that fills several leaves their share to the values above it."""
        edges, start = [], 0
        for left in range(self.buckets, 1, -1):
            last = ordered[start + max((len(ordered) - start) // left - 1, 0)]
            start = int(np.searchsorted(ordered, last, "right"))
            if start == len(ordered):
                break
            edges.append(ordered[start])
        return np.array(edges)

    def _constants(self) -> list[float]:
        return [*(self.scaling or ()), *(self.edges or ())]

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return float(random.choice([0.0, *(self.edges or ())]))

    def declare(self, layout: FeatureLayout) -> None:
        layout.reserve(self.name, len(self.edges or ()) + 1)
        layout.add_field(self.name, self)
        layout.add_values(self, [self.name])

    def bucket_names(self, field: str) -> Sequence[str]:
        edges = ["-inf", *(str(np.float32(edge)) for edge in self.edges or ()), "inf"]
        return [f"[{low}, {high})" for low, high in itertools.pairwise(edges)]

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        numbers = frozen(columns[self.name].to_numpy())
        buckets, scaled = _apply_all(numbers, frozen(np.array(self._constants())))
        return Output(ids=[buckets + layout.blocks[self.name].first], values=[scaled])

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.NUMBER, [self.name], self.name, self.name, self._constants())]

    def slices(self, field: str) -> list[tuple[str, int, int]]:
        """Quarters."""
        edges, found = self.edges or [], []
        cuts = sorted({(len(edges) + 1) * quarter // 4 for quarter in range(5)})
        for low, high in itertools.pairwise(cuts) if edges else ():
            bounds = [f"from {edges[low - 1]:,.6g}"] if low else []
            bounds += [f"below {edges[high - 1]:,.6g}"] if high <= len(edges) else []
            found.append((", ".join(bounds), low, high))
        return found

    def remark_if_constant(self, field: str) -> str | None:
        return CONSTANT

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        return column.to_numpy()

    def example_spec(self) -> object:
        import tensorflow as tf

        return tf.io.FixedLenFeature([], tf.float32, np.nan)

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        names = [feature.name for feature in features]
        edges = np.full((len(names), max(len(f.edges or ()) for f in features)), np.nan, np.float32)
        for row, feature in zip(edges, features, strict=True):
            row[: len(feature.edges or ())] = feature.edges
        median, spread, mean, deviation = np.array([feature.scaling for feature in features]).T
        x, first = graph.matrix(names), graph.firsts(names)
        missing = tf.math.is_nan(x)
        buckets = tf.reduce_sum(tf.cast(x[:, :, None] >= edges, tf.int32), axis=2)
        graph.ids.append(tf.where(missing, first + MISSING, buckets + (first + RESERVED)))
        z = (tf.cast(x, tf.float64) - median) / spread
        scaled = (tf.sign(z) * tf.math.log1p(tf.abs(z)) - mean) / deviation
        scaled = tf.cast(tf.clip_by_value(scaled, -_CLIP, _CLIP), tf.float32)
        graph.values.append(tf.where(missing, 0.0, scaled))
