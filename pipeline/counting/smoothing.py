"""Turns a key's sums into its two columns, and back."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline.counting.table import STEPS
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Records

_PRIOR_ROWS = (1, 100)
_CAUTION = 2.5  # 1 would suit a key on its own, but other columns explain much of the same
_LARGEST = np.iinfo(np.int16).max


class Smoothing(NamedTuple):
    task: Task
    mean: float
    deviation: float
    """Of the counted rows' labels."""

    @classmethod
    def of(cls, records: Records) -> "Smoothing":
        return cls(records.task, records.manifest.mean, records.manifest.deviation)

    @property
    def _mean_logit(self) -> np.ndarray:
        return self.task.inverse_link(np.array(self.mean))

    def prior(self, key_numbers: np.ndarray, label: np.ndarray, weight: np.ndarray) -> int:
        """The number of imagined rows with the mean label that each key gets.

        They are few if rows of one key have much the same label, as their correlation tells.
        """
        residual = weight * (label - self.mean)
        sizes, sums, squares = (np.bincount(key_numbers, v) for v in (None, residual, residual**2))
        alike = ((sums**2 - squares) / sizes).sum()
        correlation = alike / ((squares * (sizes - 1) / sizes).sum() or 1)
        return int(np.clip(_CAUTION / max(correlation, 1e-9), *_PRIOR_ROWS))

    def encode(self, sums: np.ndarray, prior: int, count_scale: float = 1.0) -> np.ndarray:
        """[2, keys] of weights and weighted labels -> int16 [keys, 2], as `CountTable` holds them.

        Rounding also hides what subtracting a fold leaves of its labels in the last bits.
        """
        count, labels = sums[0].clip(0), sums[1]
        smoothed = (labels + prior * self.mean) / (count + prior)
        above_mean = self.task.inverse_link(smoothed) - self._mean_logit
        above_mean /= self.task.unit(self.deviation)
        columns = np.column_stack([np.log1p(count * count_scale), above_mean])
        return (columns * STEPS).round().clip(-_LARGEST, _LARGEST).astype(np.int16)

    def decode(self, columns: np.ndarray, prior: int) -> np.ndarray:
        """The inverse of `encode`, up to its rounding."""
        count = np.expm1(columns[:, 0] / STEPS)
        above_mean = columns[:, 1] / STEPS * self.task.unit(self.deviation)
        smoothed = self.task.link(above_mean + self._mean_logit)
        return np.array([count, smoothed * (count + prior) - prior * self.mean])
