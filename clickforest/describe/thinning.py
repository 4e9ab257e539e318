"""Evenly spaced runs of rows, from a log's first row to its last.

Runs keep a session's rows together. Both ends are kept, since a sort puts a rare class there.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_RUN = 128


def _is_kept(rows: np.ndarray, step: int) -> np.ndarray:
    return rows // _RUN % step == 0


def spread_rows(count: int, most: int) -> np.ndarray:
    """About `most` of the row numbers below `count`."""
    rows = np.arange(count)
    return rows[_is_kept(rows, -(-count // most)) | (rows >= count - _RUN)]


def thinned(tables: Iterable[pa.Table], most_rows: int, most_bytes: int) -> list[pa.Table]:
    """The same for a stream of unknown length: every other run goes whenever too many are held."""
    held: list[tuple[np.ndarray, pa.Table]] = []
    last: tuple[np.ndarray, pa.Table] | None = None
    count, step = 0, 1

    def kept(rows: np.ndarray, table: pa.Table) -> tuple[np.ndarray, pa.Table]:
        mask = _is_kept(rows, step)
        return rows[mask], table.filter(mask)

    for table in filter(len, tables):
        rows = np.arange(count, count + len(table))
        count += len(table)
        last = rows[-_RUN:], table[-_RUN:]
        held.append(kept(rows, table))
        size = sum(len(part) for _, part in held)
        allowed = min(most_rows, most_bytes * len(table) // max(table.nbytes, 1))
        if size > max(allowed, 2 * _RUN):
            step *= 2
            held = [kept(*pair) for pair in held if len(pair[0])]
    parts = [part for _, part in held]
    if last:
        parts.append(last[1].filter(~_is_kept(last[0], step)))
    return parts
