"""Fingerprints of the rows that a model has learned, by which a later log's rows are recognised.

A log that covers the last seven days shares most of its rows with yesterday's. Those must not
validate or judge a model that has trained on them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.stored import origin
from clickforest.pipeline.values import cells, tokens
from clickforest.pipeline.values.arrays import buffers, distinct, is_list
from clickforest.pipeline.values.tokens import scrambled

FILE = "learned.npz"
MOST_FINGERPRINTS = 1_000_000
"""A larger log keeps only those under a ceiling, which are a random sample of its rows."""
CONTEXT_ROWS = 32
"""Where equal rows are common, a row is told from its equals by the rows before it."""

_FACTOR = np.uint64(tokens.HASH_FACTOR)


def _cell_hashes(name: str, column: pa.Array) -> np.ndarray:
    """A number has the same hash as an integer and as a float."""
    if is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        sums = np.zeros(lengths.sum() + 1, np.uint64)
        np.cumsum(scrambled(_cell_hashes(name, column.flatten())), out=sums[1:])
        ends = lengths.cumsum()
        return sums[ends] - sums[ends - lengths]
    values, index = distinct(column)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = np.nan_to_num(cells.numbers(name, values), nan=np.pi)
        return numbers.view(np.uint64)[index]
    return tokens.fingerprints(*buffers(cells.texts(name, values)))[index]


def row_hashes(raw: Mapping[str, pa.Array], columns: Sequence[str]) -> np.ndarray:
    """uint64 [rows], from the raw cells of the named columns."""
    hashes = np.zeros(len(raw[columns[0]]), np.uint64)
    for name in columns:
        hashes = scrambled(hashes * _FACTOR + _cell_hashes(name, raw[name]))
    return hashes


def fingerprints(hashes: np.ndarray, context: int) -> np.ndarray:
    """Of consecutive rows: each row's hash, mixed with those of the `context - 1` before it."""
    covered = 1
    while covered < context:  # each round doubles the rows that a fingerprint covers
        before = np.zeros_like(hashes)
        before[covered:] = hashes[:-covered]
        hashes = scrambled(hashes * _FACTOR + before)
        covered *= 2
    return hashes


def union(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The distinct hashes, sorted. `np.unique` takes ten times as long."""
    ordered = np.sort(np.concatenate(parts))
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def among(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Which of the hashes a sorted array holds."""
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes


def ceiling_for(rows: int) -> np.uint64:
    """The largest fingerprint that a log of so many rows keeps."""
    return np.uint64((2**64 - 1) * min(MOST_FINGERPRINTS, rows) // rows)


@dataclass(frozen=True)
class LearnedRows:
    columns: list[str]
    """The columns that identify a row. The label is not one, as it may be corrected later."""
    context: int
    ceiling: np.uint64
    fingerprints: np.ndarray
    """Sorted."""
    latest_time: float
    """Of the learned rows; 0 in a log without times."""

    def recognises(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For consecutive rows, a mask of the learned ones, and one of those it can tell about."""
        given = fingerprints(hashes, self.context)
        return among(given, self.fingerprints), given <= self.ceiling

    def save(self, folder: Path) -> None:
        np.savez(folder / FILE, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> "LearnedRows | None":
        """None for a folder of format 1, which kept no fingerprints."""
        origin.fetch(folder, [FILE])
        if not (folder / FILE).exists():
            return None
        with np.load(folder / FILE) as stored:
            return cls(
                stored["columns"].tolist(),
                int(stored["context"]),
                np.uint64(stored["ceiling"]),
                stored["fingerprints"],
                float(stored["latest_time"]),
            )
