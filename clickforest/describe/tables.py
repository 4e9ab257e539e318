"""Finds how side tables join a log, and brings their columns to the log's sampled rows."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.describe.columns import Column, Guess
from clickforest.describe.kinds import guess_kind
from clickforest.describe.sample import Sample, of_side_table
from clickforest.pipeline.files.names import fold
from clickforest.runtime.errors import UserError, quoted

_LONGEST_KEY = 2


@dataclass(frozen=True)
class SideTable:
    name: str
    entry: dict[str, object]
    """Its line in `data.tables`."""
    key: list[str]
    found: float
    """The share of the log's rows whose key it has."""
    columns: list[Column]
    """Those that the log lacks, on the log's rows."""
    guesses: dict[str, Guess]


def join_tables(log: Sample, sources: Sequence[str], encoding: str) -> list[SideTable]:
    """A table may be joined by a column of another, in whatever order they are given."""
    waiting = [of_side_table(os.fspath(source), encoding) for source in sources]
    known, joined = {fold(c.name): c for c in (log.label, *log.columns)}, list[SideTable]()
    while waiting:
        keyed = ((table, _key(table, known)) for table in waiting)
        table, key = next((pair for pair in keyed if pair[1]), (waiting[0], None))
        if key is None:
            raise _no_key(table, known)
        waiting = [other for other in waiting if other is not table]
        joined.append(_joined(table, *key, known, [other.name for other in joined]))
        known |= {fold(column.name): column for column in joined[-1].columns}
    return joined


def _combined(codes: Sequence[np.ndarray]) -> np.ndarray:
    """One number for each row's codes."""
    return np.unique(np.array(codes), axis=1, return_inverse=True)[1].ravel()


def _is_unique(columns: Sequence[Column]) -> bool:
    rows = len(columns[0].codes)
    return _combined([column.codes for column in columns]).max() + 1 == rows


def _key(table: Sample, known: dict[str, Column]) -> tuple[list[Column], Column | None] | None:
    """The fewest shared columns that tell its rows apart, with a time if it takes one."""
    times = [c for c in table.columns if guess_kind(c, table).kind == "time" and not c.blanks]
    shared = [c for c in table.columns if fold(c.name) in known and c.usable and not c.blanks]
    shared = sorted((c for c in shared if c not in times), key=lambda c: -len(c.values))
    for size in range(1, _LONGEST_KEY + 1):
        for time, key in itertools.product([None, *times], itertools.combinations(shared, size)):
            if _is_unique([*key, time] if time else key):
                return list(key), time
    return None


def _no_key(table: Sample, known: dict[str, Column]) -> UserError:
    path, shared = table.data["path"], [c.name for c in table.columns if fold(c.name) in known]
    if shared:
        return UserError(f"{path} has several rows for one {quoted(shared[0])}, and no time column")
    return UserError(f"{path} shares no column with the log; give its key the log's name for it")


def _canonical(column: Column) -> pa.Array:
    return pc.replace_substring_regex(column.values, r"^(-?\d+)\.0$", r"\1")


def _rows(key: Sequence[Column], known: dict[str, Column]) -> np.ndarray:
    """For each of the log's rows, one of the table's with its key, or -1."""
    both = []
    for own in key:
        theirs = known[fold(own.name)]
        places = pc.index_in(_canonical(theirs), _canonical(own)).fill_null(-1).to_numpy()
        both.append(np.append(own.codes, np.append(places, -1)[theirs.codes]))
    numbers, rows = _combined(both), len(key[0].codes)
    row_of = np.full(numbers.max() + 1, -1)
    row_of[numbers[:rows]] = np.arange(rows)
    return row_of[numbers[rows:]]


def _joined(
    table: Sample,
    key: list[Column],
    time: Column | None,
    known: dict[str, Column],
    taken: list[str],
) -> SideTable:
    rows, names = _rows(key, known), [known[fold(column.name)].name for column in key]
    entry = {**table.data, "key": names[0] if len(names) == 1 else names}
    if time:
        options = guess_kind(time, table).options
        entry["time"] = {"column": time.name, **options} if options else time.name
    own = [c for c in table.columns if fold(c.name) not in known and c is not time]
    columns = [replace(c, codes=np.append(c.codes, -1)[rows]).without([]) for c in own]
    guesses = {column.name: guess_kind(column, table) for column in own}
    for column in columns:
        if not column.filled:
            guesses[column.name] = Guess(None, "blank for every row of the log's sample")
    name = PurePosixPath(str(table.data["path"])).name.partition(".")[0] or "table"
    while name in taken:
        name += "_"
    return SideTable(name, entry, names, float(np.mean(rows >= 0)), columns, guesses)
