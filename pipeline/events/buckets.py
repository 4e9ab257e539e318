"""Sorts and groups Arrow tables that may not fit in memory, through one temporary file."""

import itertools
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from clickforest.pipeline.values.arrays import as_stream

MOST_ROWS = 2_000_000
"""In memory at once, about."""
_SAMPLED = 100  # rows for each bucket's worth


class Buckets:
    """Tables by a number. The file disappears with this object. It is thread-safe."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def __del__(self) -> None:
        self._file.close()

    def add(self, number: int, table: pa.Table) -> None:
        data = as_stream(table)
        with self._lock:
            self._places[number].append((self._file.seek(0, 2), self._file.write(data)))

    def deal(self, numbers: np.ndarray, table: pa.Table) -> None:
        """Adds each row to the bucket of its number."""
        order = np.argsort(numbers, kind="stable")
        found, starts = np.unique(numbers[order], return_index=True)
        for number, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            self.add(number, table.take(rows))

    def numbers(self) -> list[int]:
        return sorted(self._places)

    def tables(self, number: int) -> "_Tables":
        """They can be read more than once."""
        return _Tables(self, self._places.get(number, []))

    def read(self, start: int, size: int) -> pa.Table:
        with self._lock:
            self._file.seek(start)
            return pa.ipc.open_stream(self._file.read(size)).read_all()


class _Tables:
    def __init__(self, buckets: Buckets, places: list[tuple[int, int]]) -> None:
        self._buckets, self._places = buckets, places

    def __iter__(self) -> Iterator[pa.Table]:
        return itertools.starmap(self._buckets.read, self._places)


def in_order(tables: Iterable[pa.Table], column: str) -> Iterator[pa.Table]:
    """The rows by a column of numbers. `tables` is read a second time if there are many."""
    held: list[pa.Table] = []
    rows, samples, random = 0, [], np.random.default_rng(0)
    for table in tables:
        rows += len(table)
        held = [*held, table] if rows <= MOST_ROWS else []
        count = random.binomial(len(table), min(2 * _SAMPLED / MOST_ROWS, 1))
        samples.append(table[column].take(random.integers(len(table) or 1, size=count)).to_numpy())
    if rows <= MOST_ROWS:
        yield from _sorted(held, column)
        return
    cuts, buckets = np.unique(np.sort(np.concatenate(samples))[::_SAMPLED]), Buckets()
    for table in tables:
        values = table[column].to_numpy()
        # An odd bucket has the rows that equal a cut. There may be any number, in any order.
        buckets.deal(np.searchsorted(cuts, values) + np.searchsorted(cuts, values, "right"), table)
    for number in buckets.numbers():
        own = buckets.tables(number)
        yield from own if number % 2 else _sorted(list(own), column)


def _sorted(tables: list[pa.Table], column: str) -> Iterator[pa.Table]:
    if tables:
        whole = pa.concat_tables(tables).combine_chunks()
        values = whole[column].to_numpy()
        is_sorted = (values[1:] >= values[:-1]).all()
        yield whole if is_sorted else whole.take(np.argsort(values, kind="stable"))
