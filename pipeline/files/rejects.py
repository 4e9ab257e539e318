"""Bad rows: they stop the work, unless the job allows some to be set aside."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from clickforest.pipeline.files.rows import ParsedRows, Reject
from clickforest.runtime import storage
from clickforest.runtime.errors import BadValue, UserError, quoted

Result = TypeVar("Result")


def check(rejects: Sequence[Reject], allowed: int) -> None:
    if len(rejects) > allowed:
        advice = (
            f"more than {allowed:,} rows are bad, the limit in `data.max_bad_rows`"
            if allowed
            else "to set bad rows aside, allow some in `data.max_bad_rows`"
        )
        raise UserError(f"{rejects[0].place}: {rejects[0].reason} ({advice})")


def sift(
    rows: ParsedRows, function: Callable[[pa.Table], Result], allowed: int
) -> tuple[Result, np.ndarray, list[Reject]]:
    """`function` of the rows that it accepts, their positions in the table, and the rest."""
    rejects = list(rows.rejected)
    table, kept = rows.table, np.arange(rows.table.num_rows)
    while True:
        rejects.sort(key=lambda reject: reject.line)
        check(rejects, allowed)
        try:
            return function(table), kept, rejects
        except BadValue as error:
            some = list(error.rows[: allowed + 1])
            bad_cells = table.take(some).to_pylist()
            for row, why, cells in zip(kept[some], error.reasons, bad_cells, strict=False):
                reason = f"column {quoted(error.column)}: {why}"
                rejects.append(Reject(rows.line(row), rows.place(row), reason, cells))
            kept = np.delete(kept, error.rows)
            table = rows.table.take(kept)


def applied(
    rows: ParsedRows, function: Callable[[pa.Table], pa.Table], allowed: int
) -> tuple[ParsedRows, np.ndarray]:
    """As `sift`, for a function that gives a row for each row. The others join the rejected."""
    table, kept, bad = sift(rows, lambda some: function(some) if len(some) else some, allowed)

    def lines() -> np.ndarray:
        return np.asarray(rows.find_lines())[kept]

    return replace(rows, table=table, rejected=bad, find_lines=lines), kept


def write(path: str, rejects: Sequence[Reject]) -> None:
    with storage.create(path) as file:
        for reject in rejects:
            file.write(json.dumps(reject._asdict(), default=str).encode() + b"\n")
