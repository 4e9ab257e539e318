"""A histogram of each field's values, in fixed memory, and the drift between two histograms."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN

_BANDS = 32
_VALUE_EDGES = np.sinh(np.linspace(-2.5, 2.5, _BANDS + RESERVED - 1))
_BINS = _BANDS + RESERVED


class Histogram(NamedTuple):
    counts: np.ndarray
    """[1, bins] for a field, and [values, bins] for a feature that has only values."""
    has_ids: bool
    has_vocabulary: bool

    @property
    def blank(self) -> float | None:
        return _share(self.counts[0, MISSING], self.counts.sum()) if self.has_ids else None

    @property
    def unknown(self) -> float | None:
        """Among the ids that are there, as the server counts it."""
        given = self.counts[0, UNKNOWN:].sum()
        return _share(self.counts[0, UNKNOWN], given) if self.has_vocabulary else None

    def drift(self, other: "Histogram") -> float:
        """The population stability index, less what chance gives two samples of these sizes."""
        indices = []
        for a, b in zip(self.counts, other.counts, strict=True):
            used = a + b > 0
            a, b = a[used], b[used]
            # Half a row, spread as the two samples together are, keeps an empty bin finite.
            prior = (a + b) / (a + b).sum() * len(a) / 2
            p, q = ((side + prior) / (side + prior).sum() for side in (a, b))
            chance = (len(a) - 1) * (1 / (a + prior).sum() + 1 / (b + prior).sum())
            indices.append(((p - q) * np.log(p / q)).sum() - chance)
        return max(float(np.mean(indices)), 0.0)


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


class FieldHistograms:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.by_field: dict[str, Histogram] = {}
        self._bins: dict[str, np.ndarray] = {}
        """The bin of each id of each field."""
        for name, field in schema.fields.items():
            size = schema.block(name).size - RESERVED
            ranked = field.block in schema.vocabulary_sizes
            # A vocabulary starts with its commonest ids, which get a band each.
            cut = np.geomspace if ranked and size > _BANDS else np.linspace
            widths = np.diff(np.ceil(cut(1, size + 1, _BANDS + 1))).astype(int)
            self._bins[name] = np.arange(_BINS, dtype=np.uint8).repeat([1] * RESERVED + [*widths])
            self.by_field[name] = Histogram(np.zeros((1, _BINS), np.int64), True, ranked)
        self._value_slots = {
            name: values
            for name, (singles, values, lists) in schema.slots.items()
            if singles.start == singles.stop and lists.start == lists.stop
        }
        for name, values in self._value_slots.items():
            counts = np.zeros((values.stop - values.start, _BINS), np.int64)
            self.by_field[name] = Histogram(counts, False, False)

    def add(self, encoded: Encoded) -> "FieldHistograms":
        for name, ids in self.schema.local_ids(encoded):
            bins = self._bins[name].take(ids)
            self.by_field[name].counts[0] += np.bincount(bins, minlength=_BINS)
        for name, values in self._value_slots.items():
            for counts, x in zip(self.by_field[name].counts, encoded.values.T[values], strict=True):
                counts += np.bincount(np.searchsorted(_VALUE_EDGES, x), minlength=_BINS)
        return self


def drift_word(index: float | None) -> str:
    """The customary reading of a population stability index."""
    return "" if index is None or index < 0.1 else "moderate" if index < 0.25 else "large"
