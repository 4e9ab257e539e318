"""A job's `data.tables`: their settings, and which of their columns the job takes."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import Field

from clickforest.pipeline import files
from clickforest.pipeline.events.rules import Join
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.files.formats import recognise
from clickforest.pipeline.files.names import locate
from clickforest.runtime.errors import UserError, nearest, quoted
from clickforest.runtime.settings import Settings, Texts


class Clock(Settings):
    """A column of times, and how they are written."""

    column: str
    unit: Literal["s", "ms"] = "s"
    """Of a number."""
    format: str | None = None
    """For text that is not ISO 8601, as `strptime` takes it."""


def as_feature(clock: Clock | str | None) -> Time | None:
    if isinstance(clock, Clock):
        return Time(name=clock.column, **clock.model_dump(exclude={"column"}, exclude_unset=True))
    return Time(name=clock) if clock else None


class Table(files.FileOptions):
    path: Texts = Field(min_length=1)
    """A path, a glob or a list, relative to the job file."""
    key: Texts = Field(min_length=1)
    """The column, or columns, that it shares with the log or with another table."""
    time: str | Clock | None = None
    """The column from which each row holds. A log's row then gets the key's latest one."""


def plan_joins(
    tables: Mapping[str, Table],
    wanted: Sequence[str],
    keys: Collection[str],
    log_path: str,
    log_options: files.FileOptions,
) -> list[Join]:
    """The joins that give those of the `wanted` columns that the tables have, in a working order.

    A key that the log has is never taken from a table, where it may name another user or item.
    """
    keys = [*keys, *(name for table in tables.values() for name in table.key)]
    wanted = list(dict.fromkeys([*wanted, *keys]))
    log_names = recognise(log_path, log_options, (), wanted).names
    in_log = locate(log_path, log_names, (), wanted)
    offers = {name: _offered(table, wanted) for name, table in tables.items()}
    givers = {}
    for column in wanted:
        found = [name for name in tables if column in offers[name]]
        if len(found) > 1 and column not in in_log:
            both = " and ".join(map(quoted, found[:2]))
            raise UserError(f"the tables {both} both have a column {quoted(column)}; rename one")
        if not found and column not in in_log:
            known = [*log_names, *(name for table in tables.values() for name in _names(table, ()))]
            where = f"neither {log_path} nor a table has a column {quoted(column)}"
            raise UserError(f"{where}; {nearest(column, known)}")
        if len(found) == 1 and not (column in keys and column in in_log):
            givers[column] = found[0]
    needs = {name: [givers[key] for key in t.key if key in givers] for name, t in tables.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = " and ".join(map(quoted, error.args[1][:-1]))
        raise UserError(f"the tables {circle} get their keys from each other") from None
    joins = []
    for name in order:
        columns = [column for column, giver in givers.items() if giver == name]
        key, time = tables[name].key, as_feature(tables[name].time)
        joins += [Join(name=name, key=key, columns=columns, time=time)] if columns else []
    return joins


def _names(table: Table, optional: Sequence[str]) -> Sequence[str]:
    return recognise(files.expand(table.path)[0], table, table.key, optional).names


def _offered(table: Table, wanted: Sequence[str]) -> set[str]:
    found = locate(files.expand(table.path)[0], _names(table, wanted), table.key, wanted)
    return found.keys() - {*table.key}
