"""Samples evenly spaced runs of rows, from a log's first row to its last.

Runs keep a session's rows together. Both ends are kept, since a sort puts a rare class there.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_RUN = 128


def thinned(tables: Iterable[pa.Table], most_rows: int, most_bytes: int) -> list[pa.Table]:
    """For a stream of unknown length: every other run is dropped whenever too many are held."""
    held: list[tuple[np.ndarray, pa.Table]] = []
    count, step = 0, 1
    for table in filter(len, tables):
        runs = np.arange(count, count + len(table)) // _RUN
        count += len(table)
        held.append(_every(step, runs, table))
        allowed = min(most_rows, most_bytes * len(table) // max(table.nbytes, 1))
        while sum(len(kept) for _, kept in held) > max(allowed, 2 * _RUN):
            step *= 2
            held = [_every(step, *pair) for pair in held if len(pair[0])]
    end = [table[-_RUN:].filter(runs[-_RUN:] % step != 0)] if held else []
    return [kept for _, kept in held] + end


def _every(step: int, runs: np.ndarray, table: pa.Table) -> tuple[np.ndarray, pa.Table]:
    """`runs` has the number of each row's run."""
    mask = runs % step == 0
    return runs[mask], table.filter(mask)
