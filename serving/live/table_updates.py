"""Applies a journal's new and changed rows to a version's side tables."""

import itertools
import zlib
from collections.abc import Iterator

import numpy as np

from clickforest.pipeline.events.index import ABSENT
from clickforest.pipeline.events.joining import Joiner, Raw
from clickforest.pipeline.events.rules import Join
from clickforest.pipeline.events.side_tables import SideTables, TableRows
from clickforest.pipeline.features import Feature
from clickforest.runtime.errors import BadValue, UserError, nearest, quoted
from clickforest.serving.live.entries import Entry


def join_number(joiner: Joiner, table: str) -> int:
    names = [join.name for join in joiner.rules.joins]
    if table not in names:
        hint = nearest(str(table), names) if names else "it has none"
        raise UserError(f"the model reads no table {quoted(table)}; {hint}")
    return names.index(table)


def columns_of(joiner: Joiner, join: Join) -> dict[str, Feature]:
    time = {join.time.name: join.time} if join.time else {}
    return {name: joiner.inputs[name] for name in (*join.key, *join.columns)} | time


def _alike(joiner: Joiner, join: Join, entry: Entry) -> Iterator[Raw]:
    """The entry's rows, in runs that have the same columns."""
    if isinstance(entry.rows, bytes):
        yield entry.columns()
        return
    features = columns_of(joiner, join)
    for names, group in itertools.groupby(entry.rows, lambda row: row.keys() & features.keys()):
        rows = list(group)
        yield {
            n: features[n].from_python([row.get(n) for row in rows]) for n in {*names, *join.key}
        }


def rows_of(joiner: Joiner, entry: Entry, tables: SideTables) -> list[TableRows]:
    """A row keeps the present value of a column that it lacks. Without its time, it holds from
    its arrival."""
    number, parts = join_number(joiner, entry.table), list[TableRows]()
    join = joiner.rules.joins[number]
    for raw in _alike(joiner, join, entry):
        count = len(next(iter(raw.values())))
        if join.time and join.time.name not in raw:
            raw = {**raw, join.time.name: join.time.from_plain([entry.arrived] * count)}
        try:
            new = joiner.table_rows(number, raw)
            if lacking := [name for name in join.columns if name not in raw]:
                so_far = tables._replace(updates=TableRows.merged([tables.updates, *parts]))
                found = so_far.look_up(new.keys, new.times)
                old = joiner.table_columns(number, so_far, found, lacking)
                new = joiner.table_rows(number, {**raw, **old})
        except BadValue as error:
            before = sum(len(part.keys) for part in parts)
            raise BadValue(error.column, [before + r for r in error.rows], error.reasons) from None
        parts.append(new)
    return parts


def replaced(stored: TableRows, parts: list[TableRows]) -> list[int]:
    """For `Entry.replaced`."""
    found = (SideTables(stored).look_up(rows.keys, rows.times).tolist() for rows in parts)
    return [0 if n == ABSENT else zlib.crc32(stored.packed(n)) for n in itertools.chain(*found)]


def applied(joiner: Joiner, tables: SideTables, entry: Entry, created: float) -> SideTables:
    """An update from before the version was `created` gives way to a row that has changed in the
    table's files since."""
    parts = rows_of(joiner, entry, tables)
    kept = None
    if entry.arrived < created:
        now = np.array(replaced(tables.stored, parts))
        kept = np.append(
            np.ones(len(tables.updates.keys), bool), (now == 0) | (now == entry.replaced)
        )
    return tables._replace(updates=TableRows.merged([tables.updates, *parts], kept))
