"""Counts a log's training rows by key, and gives each of those rows the counts of the others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.counting import keys
from clickforest.pipeline.counting.keys import Combination, Source
from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.table import COLUMNS, STEPS, CountTable, Entries
from clickforest.runtime.threads import cores, in_threads

MOST_KEYS = 12_000_000
"""Over all combinations, which get equal shares. Beyond its share, one drops its rarest keys."""
FOLDS = 16


class CountedRows(NamedTuple):
    """Training rows, as they are counted."""

    ids: np.ndarray
    """From `keys.ids_of`."""
    label: np.ndarray
    weight: np.ndarray
    """With a mean of 1 over the log."""
    fold: np.ndarray
    """A row's features leave out all rows of its fold."""


class Totals(NamedTuple):
    """One combination's distinct keys."""

    keys: np.ndarray
    sums: np.ndarray
    """float64 [2, keys]: of the rows' weights, and of their weighted labels."""

    @classmethod
    def of(cls, row_keys: np.ndarray, sums: np.ndarray) -> "Totals":
        """Adds up the sums of equal keys."""
        coded = pa.array(row_keys).dictionary_encode()
        return cls(coded.dictionary.to_numpy(), _sums_by(coded.indices.to_numpy(), sums))

    def plus(self, row_keys: np.ndarray, sums: np.ndarray) -> "Totals":
        return Totals.of(np.concatenate([self.keys, row_keys]), np.hstack([self.sums, sums]))

    def places(self, row_keys: np.ndarray) -> np.ndarray:
        """Of each key in `keys`; `len(keys)` for an absent one."""
        return pc.index_in(row_keys, pa.array(self.keys)).fill_null(len(self.keys)).to_numpy()

    def sums_of(self, row_keys: np.ndarray) -> np.ndarray:
        return np.pad(self.sums, [(0, 0), (0, 1)])[:, self.places(row_keys)]

    def most_frequent(self, limit: int) -> "Totals":
        if len(self.keys) <= limit:
            return self
        kept = np.argsort(-self.sums[0], kind="stable")[:limit]
        return Totals(self.keys[kept], self.sums[:, kept])


_NOTHING = Totals(np.zeros(0, np.uint32), np.zeros((2, 0)))


def _sums_by(index: np.ndarray, sums: np.ndarray, size: int = 0) -> np.ndarray:
    return np.array([np.bincount(index, line, size) for line in sums])


def _row_sums(rows: CountedRows) -> np.ndarray:
    weight = rows.weight.astype(np.float64)
    return np.array([weight, weight * rows.label])


@dataclass
class Counts:
    sources: Sequence[Source]
    combinations: list[Combination]
    priors: list[int]
    totals: list[Totals]
    smoothing: Smoothing
    rows: float
    """The weight of all that is counted."""

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        combinations: Sequence[Combination],
        read: Callable[[], Iterable[CountedRows]],
        smoothing: Smoothing,
        earlier: "Counts | None" = None,
    ) -> "Counts":
        """All rows that `read` gives, on top of the `earlier` counts.

        A key that was dropped and came back would lack rows that `out_of_fold` then takes off.
        So once a combination has filled its share, the kept keys are counted again.
        """
        limit = MOST_KEYS // max(len(combinations), 1)
        carried = dict(zip(earlier.combinations, earlier.totals, strict=True)) if earlier else {}
        starts = [carried.get(combination, _NOTHING) for combination in combinations]
        some = next(iter(read()))

        def prior(combination: Combination) -> int:
            coded = pa.array(keys.keys_of(some.ids, combination)).dictionary_encode()
            return smoothing.prior(coded.indices.to_numpy(), some.label, some.weight)

        priors = list(in_threads(prior, combinations, cores()))
        carried_rows = earlier.rows if earlier else 0
        counts = cls(sources, [*combinations], priors, [*starts], smoothing, carried_rows)
        for rows in read():
            counts._add(rows, limit)
        if all(len(totals.keys) < limit for totals in counts.totals):
            return counts
        pairs = zip(counts.totals, starts, strict=True)
        counts.totals = [Totals(own.keys, start.sums_of(own.keys)) for own, start in pairs]
        for rows in read():
            counts._add_to_known_keys(rows)
        return counts

    def _each(self, function: Callable[[int], None]) -> None:
        list(in_threads(function, range(len(self.combinations)), cores()))

    def _add(self, rows: CountedRows, limit: int) -> None:
        sums = _row_sums(rows)
        self.rows += sums[0].sum()

        def add(i: int) -> None:
            row_keys = keys.keys_of(rows.ids, self.combinations[i])
            self.totals[i] = self.totals[i].plus(row_keys, sums).most_frequent(limit)

        self._each(add)

    def _add_to_known_keys(self, rows: CountedRows) -> None:
        sums = _row_sums(rows)

        def add(i: int) -> None:
            totals = self.totals[i]
            places = totals.places(keys.keys_of(rows.ids, self.combinations[i]))
            totals.sums[:] += _sums_by(places, sums, len(totals.keys) + 1)[:, :-1]

        self._each(add)

    def out_of_fold(self, rows: CountedRows) -> np.ndarray:
        """float32 [rows, columns] for rows that were counted, without their own fold's rows.

        Counts are scaled up by what a fold takes away, to the size that they have in service.
        """
        sums = _row_sums(rows)
        scale = 1 / (1 - sums[0].sum() / FOLDS / (self.rows or 1))
        out = np.empty((len(self.combinations), COLUMNS, len(rows.label)), np.float32)

        def fill(i: int) -> None:
            totals = self.totals[i]
            places = totals.places(keys.keys_of(rows.ids, self.combinations[i]))
            cell = pa.array(places.astype(np.int64) * FOLDS + rows.fold).dictionary_encode()
            index, place = cell.indices.to_numpy(), cell.dictionary.to_numpy() // FOLDS
            others = np.pad(totals.sums, [(0, 0), (0, 1)])[:, place] - _sums_by(index, sums)
            others[:, place == len(totals.keys)] = 0
            columns = self.smoothing.encode(others, self.priors[i], scale) / np.float32(STEPS)
            out[i] = columns[index].T

        self._each(fill)
        return out.reshape(-1, len(rows.label)).T

    def columns(self, ids: np.ndarray) -> np.ndarray:
        """float32 [rows, columns] for rows that were not counted, as `table` gives them."""
        found = [np.zeros((ids.shape[1], 0), np.int16)]
        for combination, prior, totals in self._described():
            sums = totals.sums_of(keys.keys_of(ids, combination))
            found.append(self.smoothing.encode(sums, prior))
        return np.hstack(found) / np.float32(STEPS)

    def _described(self) -> Iterable[tuple[Combination, int, Totals]]:
        return zip(self.combinations, self.priors, self.totals, strict=True)

    @cached_property
    def table(self) -> CountTable:
        entries = [
            Entries(combination, prior, totals.keys, self.smoothing.encode(totals.sums, prior))
            for combination, prior, totals in self._described()
        ]
        return CountTable.build(self.sources, entries)
