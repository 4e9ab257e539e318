"""How often a key was shown and clicked before the row's time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue, PositiveFloat
from pydantic.json_schema import SkipJsonSchema

from clickforest.pipeline.features.base import Columns, FeatureLayout, Keyed, Op, Output, Step
from clickforest.pipeline.features.vector import rows_of_numbers
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.arrays import as_lists, as_matrix
from clickforest.runtime.jit import compiled, frozen, inlined

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

TIMES = ("age", "idle", "silence")
NO_STATE = 1e9
"""Seconds of silence in a counter that has no state at all."""

_SPANS, _LABELS, _HORIZON, _BY_LABEL = range(4)
_MEAN, _PRIOR, _IS_RATE, _EACH = range(4)
_TIMES = len(TIMES)
_FEW, _MINUTE, _CLIP = 0.1, 60.0, 6.0
_SILENCE_SCALING = (0.0, 3.0)  # it cannot be fitted, since the log has next to no silence
_PRIOR_CLICKS, _PRIOR_ROWS = 1.0, (2, 200)


@inlined
def size_of(constants: np.ndarray) -> int:
    return int(constants[_SPANS] * (1 + constants[_LABELS])) + _TIMES


@inlined
def apply(raw: np.ndarray, constants: np.ndarray, out: np.ndarray) -> None:
    """The scaled values. `constants` are `Counter.constants`, and `out` may be `raw`."""
    spans, labels = int(constants[_SPANS]), int(constants[_LABELS])
    if raw[-1] > constants[_HORIZON]:
        out[:-1], out[-1], raw = 0, NO_STATE, out
    for span in range(spans):
        shown = max(np.float64(raw[span]), 0.0)
        for label in range(labels):
            own, at = constants[_BY_LABEL + _EACH * label :], (1 + label) * spans + span
            mean, prior, total = own[_MEAN], own[_PRIOR], np.float64(raw[at])
            if own[_IS_RATE]:
                clicks = min(max(total, 0.0), shown)
                out[at] = np.log((clicks + prior * mean) / (shown - clicks + prior * (1 - mean)))
            else:
                out[at] = (total + prior * mean) / (shown + prior)
        out[span] = np.log(shown + _FEW)
    for i in range(len(out) - _TIMES, len(out)):
        out[i] = np.log(1 + max(raw[i], 0.0) / _MINUTE)
    scaling = constants[_BY_LABEL + _EACH * labels :]
    for i in range(len(scaling) // 2):
        out[i] = min(max((out[i] - scaling[2 * i]) / scaling[2 * i + 1], -_CLIP), _CLIP)


@compiled
def _apply_all(raw: np.ndarray, constants: np.ndarray) -> np.ndarray:
    out = np.empty(raw.shape, np.float32)
    for row in range(len(raw)):
        apply(raw[row], constants, out[row])
    return out


class Counter(Keyed):
    """How often a key was shown and the mean of each label, over several spans; its age; and the
    time since it was last seen.

    Its column holds the decayed sums by span, first of the weights and then of each label. Then
    come the seconds of TIMES. A blank one stands for no state at all.
    """

    kind: Literal["counter"] = "counter"
    holds_numbers = holds_lists = True
    tensor_type = "float32"
    has_ids = False
    fitted = ("spans", "horizon", "means", "scaling")

    spans: list[PositiveFloat] | None = Field(None, min_length=1, max_length=8)
    """Half-lives in seconds. By default four, from the length of the log."""
    horizon: SkipJsonSchema[float | None] = None
    """A longer silence counts as no state, since training had too few rows with one."""
    labels: SkipJsonSchema[dict[str, bool]] = {"label": True}
    """Whether each is a click."""
    means: SkipJsonSchema[list[float] | None] = None
    scaling: SkipJsonSchema[list[tuple[float, float]] | None] = None
    """Each value's mean and deviation."""

    @property
    def size(self) -> int:
        return (1 + len(self.labels)) * len(self.spans or ()) + len(TIMES)

    @property
    def no_state(self) -> np.ndarray:
        return np.append(np.zeros(self.size - 1), NO_STATE).astype(np.float32)

    def from_python(self, values: Sequence[object]) -> pa.Array:
        return cells.from_python(self.name, values, "|")

    def clean(self, raw: pa.Array) -> pa.Array:
        matrix = rows_of_numbers(self.name, raw, "|", self.size, np.nan)
        return as_lists(np.where(np.isfinite(matrix), matrix, self.no_state))

    def needs_sample(self) -> bool:
        return self.scaling is None

    def fit(self, sample: pa.Array) -> Self:
        raw, spans = self.to_tensor(sample), len(self.spans or ())
        shown, *totals = raw[:, spans - 1 : -_TIMES : spans].T
        # Each row counts about once, however hot its key is.
        share = 1 / (shown.astype(np.float64) + 1)
        pairs = zip(totals, self.labels.values(), strict=True)
        means = [
            float((share @ total + is_click / 2) / (share @ shown + 1)) for total, is_click in pairs
        ]
        unscaled = self.model_copy(update={"means": means})
        values = _apply_all(frozen(raw), frozen(np.array(unscaled.constants()))).astype(np.float64)
        spreads = np.where(values.std(axis=0) > 1e-6, values.std(axis=0), 1)
        scaling = np.column_stack([values.mean(axis=0), spreads]).tolist()
        scaling[-1] = _SILENCE_SCALING
        return unscaled.model_copy(update={"scaling": list(map(tuple, scaling))})

    def _by_label(self) -> list[tuple[float, float, bool]]:
        """The mean, the imagined rows that have it, and whether it is a rate."""
        found = []
        for mean, is_click in zip(self.means or (), self.labels.values(), strict=True):
            rarer = min(mean, 1 - mean) if is_click else 0.25
            found.append((mean, float(np.clip(_PRIOR_CLICKS / rarer, *_PRIOR_ROWS)), is_click))
        return found

    def constants(self) -> list[float]:
        sizes = len(self.spans or ()), len(self.labels), self.horizon or NO_STATE
        return [*sizes, *np.ravel(self._by_label()), *np.ravel(self.scaling or ())]

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        sums = np.outer([1, *(self.means or ())], random.exponential(5, len(self.spans or ())))
        return [*sums.ravel().tolist(), 3600.0, 600.0, 0.0]

    def value_names(self) -> list[str]:
        sums = ["shown", *(f"mean_{label}" for label in self.labels)]
        by_span = [f"{sum_}_{span:g}s" for sum_ in sums for span in self.spans or ()]
        return [f"{self.name}.{name}" for name in (*by_span, *TIMES)]

    def declare(self, layout: FeatureLayout) -> None:
        layout.add_values(self, self.value_names())

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        raw = frozen(self.to_tensor(columns[self.name]))
        return Output(values=list(_apply_all(raw, frozen(np.array(self.constants()))).T))

    def steps(self, layout: FeatureLayout) -> list[Step]:
        return [Step(Op.COUNTER, [self.name], "", self.value_names()[0], self.constants())]

    def tensor_shape(self) -> list[int | None]:
        return [None, self.size]

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        return as_matrix(column)

    def example_spec(self) -> object:
        import tensorflow as tf

        return tf.io.FixedLenFeature([self.size], tf.float32, self.no_state.tolist())

    def blank_in_graph(self, given: Tensor) -> Tensor:
        return given

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        for feature in features:
            given, spans = graph.inputs[feature.name], len(feature.spans or ())
            raw = tf.cast(tf.where(tf.math.is_finite(given), given, feature.no_state), tf.float64)
            too_old = raw[:, -1:] > (feature.horizon or NO_STATE)
            raw = tf.where(too_old, feature.no_state.astype(np.float64), raw)
            shown, *totals, times = tf.split(raw, [spans] * (1 + len(feature.labels)) + [_TIMES], 1)
            shown = tf.nn.relu(shown)
            parts = [tf.math.log(shown + _FEW)]
            for total, (mean, prior, is_rate) in zip(totals, feature._by_label(), strict=True):
                clicks = tf.minimum(tf.nn.relu(total), shown)
                odds = (clicks + prior * mean) / (shown - clicks + prior * (1 - mean))
                parts.append(
                    tf.math.log(odds) if is_rate else (total + prior * mean) / (shown + prior)
                )
            parts.append(tf.math.log1p(tf.nn.relu(times) / _MINUTE))
            centre, spread = np.array(feature.scaling).T
            scaled = tf.clip_by_value((tf.concat(parts, 1) - centre) / spread, -_CLIP, _CLIP)
            graph.values.append(tf.cast(scaled, tf.float32))
