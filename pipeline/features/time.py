"""A moment, as its hour and its weekday in UTC."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from clickforest.pipeline.features.base import Columns, Feature, FeatureLayout, Op, Output, Step
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED
from clickforest.pipeline.values import cells, missing
from clickforest.pipeline.values.arrays import distinct
from clickforest.pipeline.values.canonical import canonicalize
from clickforest.runtime.errors import BadValue

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

LAST_SECOND = 1e11  # in the year 5138; a larger number is in another unit
# Seconds per step, steps per cycle, and the step at 1970-01-01, a Thursday.
_PARTS = {"hour": (3600, 24, 0), "weekday": (86_400, 7, 3)}
_NO_TIME = -(2**63)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def bucket(second: Tensor, step: Tensor, cycle: Tensor, origin: Tensor) -> Tensor:
    """Its row in a part's block. It serves int64 numbers, arrays and tensors alike."""
    return (second // step + origin) % cycle + RESERVED


def _since_1970(moment: datetime.datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()


class Time(Feature):
    """ISO 8601 text, a timestamp, or a number since 1970. A time without a zone counts as UTC."""

    kind: Literal["time"] = "time"
    tensor_type = "float64"
    converts = True
    is_counted = False  # on another weekday, every combination with it would be new

    unit: Literal["s", "ms"] = "s"
    """Of a number."""
    format: str | None = None
    """For text that is not ISO 8601, as `strptime` takes it."""

    @property
    def per_second(self) -> int:
        return 1000 if self.unit == "ms" else 1

    def _parse(self, text: str) -> float:
        if self.format:
            return _since_1970(datetime.datetime.strptime(text, self.format))
        return _since_1970(datetime.datetime.fromisoformat(text.removesuffix(" UTC")))

    def _seconds(self, text: str | None) -> float:
        text = (text or "").strip().removesuffix(".0")
        if text.lower() in missing.AMONG_NUMBERS:
            return np.nan
        if not self.format and ":" not in text:
            with contextlib.suppress(ValueError):
                return float(text) / self.per_second
        try:
            return self._parse(text)
        except ValueError:
            return np.inf

    def plain(self, value: object) -> object:
        if (type(value) is int or type(value) is float) and not self.format:
            return value / self.per_second
        if type(value) is datetime.datetime and not self.format:  # pandas's own would round up
            return _since_1970(value)
        return self._seconds(canonicalize(value))

    def from_plain(self, values: Sequence[object]) -> pa.Array:
        micros = pa.array((np.array(values, np.float64) * 1e6).round(), from_pandas=True)
        return micros.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))

    def _in_bulk(self, texts: pa.Array) -> np.ndarray:
        """NaN where Python must decide. Arrow's strptime takes February 30, so only what it
        prints back unchanged counts."""
        if self.format and re.fullmatch("(%[YymdHMS]|[^%])+", self.format):
            with contextlib.suppress(pa.ArrowInvalid):  # printing needs the system's time zones
                found = pc.strptime(texts, self.format, "s", error_is_null=True)
                sure = pc.equal(pc.strftime(found, self.format), texts)
                return np.array(pc.if_else(sure, found.cast(pa.int64()), None), np.float64)
        return np.full(len(texts), np.nan)

    def moments(self, raw: pa.Array) -> np.ndarray:
        """Seconds since 1970, with no limit on their range."""
        if pa.types.is_timestamp(raw.type) or pa.types.is_date(raw.type):
            micros = raw.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            return cells.numbers(self.name, micros) / 1e6
        if not self.format:
            try:
                return cells.numbers(self.name, raw) / self.per_second
            except BadValue:
                pass
        values, index = distinct(cells.texts(self.name, raw))
        for zone in () if self.format else (None, "UTC"):
            try:
                return self.moments(pc.cast(values, pa.timestamp("ns", zone)))[index]
            except pa.ArrowInvalid:
                pass
        seconds = self._in_bulk(values)
        left = np.isnan(seconds)
        seconds[left] = [self._seconds(text) for text in values.filter(left).to_pylist()]
        seconds = seconds[index]
        expected = f"in the format {self.format}" if self.format else "in ISO 8601; set `format`"
        cells.refuse(self.name, raw, np.isinf(seconds), f"is not a time {expected}")
        return seconds

    def clean(self, raw: pa.Array) -> pa.Array:
        seconds = self.moments(raw)
        far = np.abs(seconds) > LAST_SECOND
        cells.refuse(self.name, raw, far, f"is too far from 1970 for `unit: {self.unit}`")
        return pa.array(seconds)

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        return None if self.format else int(random.integers(2**30)) * self.per_second

    def declare(self, layout: FeatureLayout) -> None:
        for part, (_, cycle, _) in _PARTS.items():
            layout.reserve(f"{self.name}.{part}", cycle)
            layout.add_field(f"{self.name}.{part}", self)

    def bucket_names(self, field: str) -> Sequence[str]:
        return _DAYS if field.endswith(".weekday") else ()

    def encode(self, columns: Columns, layout: FeatureLayout, ids: Sequence[np.ndarray]) -> Output:
        seconds = columns[self.name].to_numpy()
        whole = np.floor(np.nan_to_num(seconds)).astype(np.int64)
        return Output(
            ids=[
                np.where(np.isnan(seconds), MISSING, bucket(whole, *part))
                + layout.blocks[f"{self.name}.{name}"].first
                for name, part in _PARTS.items()
            ]
        )

    def steps(self, layout: FeatureLayout) -> list[Step]:
        parts = [
            (*part, layout.blocks[f"{self.name}.{name}"].first) for name, part in _PARTS.items()
        ]
        return [Step(Op.TIME, [self.name], f"{self.name}.hour", "", np.ravel(parts).tolist())]

    def slices(self, field: str) -> list[tuple[str, int, int]]:
        if field.endswith(".weekday"):
            return [("Monday to Friday", 0, 5), ("weekend", 5, 7)]
        return [(f"{hour} to {hour + 6} h UTC", hour, hour + 6) for hour in range(0, 24, 6)]

    def remark_if_constant(self, field: str) -> str | None:
        remark = "spans one weekday only; if it should not, set its `format`"
        return remark if field.endswith(".weekday") else None

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        return column.to_numpy() * self.per_second

    def example_spec(self) -> object:
        import tensorflow as tf

        return tf.io.FixedLenFeature([], tf.int64, _NO_TIME)

    def from_example(self, parsed: Tensor) -> Tensor:
        import tensorflow as tf

        nan = tf.constant(np.nan, tf.float64)
        return tf.where(parsed == _NO_TIME, nan, tf.cast(parsed, tf.float64))

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        import tensorflow as tf

        parts = np.array(list(_PARTS.values())).T
        for feature in features:
            seconds = graph.inputs[feature.name][:, None] / feature.per_second
            known = tf.math.is_finite(seconds)
            whole = tf.cast(tf.floor(tf.where(known, seconds, tf.zeros_like(seconds))), tf.int64)
            local = tf.where(known, tf.cast(bucket(whole, *parts), tf.int32), MISSING)
            graph.ids.append(local + graph.firsts([f"{feature.name}.{part}" for part in _PARTS]))
