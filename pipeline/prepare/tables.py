"""Reads a job's side tables."""

from collections.abc import Iterator

import numpy as np

from clickforest.pipeline import files
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.events.side_tables import TableRows, repeats
from clickforest.pipeline.log import Log
from clickforest.pipeline.values.arrays import raw_columns
from clickforest.runtime.errors import BadValue, UserError, quoted


def read(log: Log, joiner: Joiner) -> TableRows:
    numbers = range(len(joiner.rules.joins))
    return TableRows.merged([part for number in numbers for part in _parts(log, joiner, number)])


def _batches(log: Log, joiner: Joiner, number: int) -> Iterator[files.ParsedRows]:
    join = joiner.rules.joins[number]
    table, names = log.data.tables[join.name], [*join.key, *join.columns]
    names += [join.time.name] if join.time and join.time.name not in names else []
    for path in files.expand(table.path):
        batches = files.scan(path, table, names, set(log.number_columns()) - {*join.key})
        yield from (rows for rows in batches if len(rows.table) or rows.rejected)


def _parts(log: Log, joiner: Joiner, number: int) -> list[TableRows]:
    """A bad row stops the job, since many of the log's rows may depend on it."""
    join, parts = joiner.rules.joins[number], []
    for rows in _batches(log, joiner, number):
        if rows.rejected:
            raise UserError(f"{rows.rejected[0].place}: {rows.rejected[0].reason}")
        try:
            parts.append(joiner.table_rows(number, raw_columns(rows.table)))
        except BadValue as error:
            reason = f"column {quoted(error.column)}: {error.reasons[0]}"
            raise UserError(f"{rows.place(error.rows[0])}: {reason}") from None
    if not parts:
        raise UserError(f"the table {quoted(join.name)} has no rows")
    keys, times = (np.concatenate(column) for column in list(zip(*parts, strict=True))[:2])
    order = np.lexsort((times, keys))
    if len(repeated := order[1:][repeats(keys[order], times[order])]):
        raise _repeated(log, joiner, number, int(repeated.min()))
    return parts


def _repeated(log: Log, joiner: Joiner, number: int, row: int) -> UserError:
    join = joiner.rules.joins[number]
    for rows in _batches(log, joiner, number):
        if row < len(rows.table):
            break
        row -= len(rows.table)
    key = ", ".join(f"{name} {quoted(rows.table[name][row].as_py())}" for name in join.key)
    advice = "remove one" if join.time else "remove one, or name the table's `time` column"
    same = f"{key} and the same time" if join.time else key
    return UserError(f"{rows.place(row)}: an earlier row has {same} too; {advice}")
