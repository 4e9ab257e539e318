"""The rows to analyse, from files or a DataFrame, and the records to hold them against."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from clickforest import scoring
from clickforest.pipeline import files, manifest, rejects
from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.features import Feature
from clickforest.pipeline.records import Records
from clickforest.pipeline.schema import one_array
from clickforest.serving import tables
from clickforest.serving.scorer import Scorer

Folder = str | os.PathLike[str]
Source = Any
"""A DataFrame, an Arrow table, a path, a glob, or a list of paths and globs."""
Result = TypeVar("Result")
_TABLE_ROWS = 65_536
_SCHEMA_FILES = ("schema/schema.json", "schema/data.npy", "schema/offsets.npy")


def raw_columns(table: pa.Table) -> dict[str, pa.Array]:
    return {name: one_array(table[name]) for name in table.column_names}


class Reading:
    """One pass over a source, with bad rows treated as the job that trained the scorer says."""

    def __init__(
        self,
        scorer: Scorer,
        source: Source,
        images: str | None = None,
        extra: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> None:
        self.scorer, self.source, self.images = scorer, source, images
        self.extra, self.optional = extra, optional
        self.rejects: list[rejects.Reject] = []

    def _of_table(self) -> Iterator[files.Rows]:
        present = {name.strip().casefold() for name in tables.names_of(self.source)}
        more = [*self.extra, *(name for name in self.optional if name.casefold() in present)]
        wanted = {name: Feature(kind="", name=name) for name in more} | self.scorer.schema.inputs
        whole = pa.table(tables.columns_of(self.source, wanted))
        for start in range(0, whole.num_rows, _TABLE_ROWS):
            places = partial(range, start, whole.num_rows)
            yield files.Rows("the table", whole.slice(start, _TABLE_ROWS), [], places, "row")

    def _of_files(self) -> Iterator[files.Rows]:
        given = self.source if isinstance(self.source, list | tuple) else [self.source]
        if not all(isinstance(path, str | os.PathLike) for path in given):
            raise UserError(f"rows come as a DataFrame or as paths, not {quoted(self.source)}")
        for path in files.expand([os.fspath(path) for path in given]):
            yield from scoring.scan(self.scorer, path, self.extra, optional=self.optional)

    def sifted(
        self, function: Callable[[pa.Table, str], Result], limit: int | None = None
    ) -> Iterator[tuple[Result, np.ndarray]]:
        """`function` of each piece's good rows and their images' folder, and those rows' places
        in the source, from 0. With `limit`, only so many rows are looked at."""
        allowed, start = self.scorer.facts["max_bad_rows"], 0
        for rows in self._of_table() if tables.is_table(self.source) else self._of_files():
            places = np.arange(rows.table.num_rows)
            if rows.rejected:  # they count as rows, as they do in the output of `predict`
                lines = [reject.line for reject in rows.rejected]
                places += np.searchsorted(lines, [rows.line(row) for row in places])
            if limit is not None:
                rows.table = rows.table.slice(0, int(np.searchsorted(places, limit - start)))
                rows.rejected = rows.rejected[: limit - start - rows.table.num_rows]
            folder = self.images or os.path.dirname(rows.path)
            result, kept, bad = rejects.sift(
                rows, partial(_unless_empty, function, folder), allowed
            )
            self.rejects += bad
            rejects.check(self.rejects, allowed)
            if result is not None:
                yield result, start + places[kept]
            start += rows.table.num_rows + len(rows.rejected)
            if limit is not None and start >= limit:
                return

    def notes(self) -> list[str]:
        if not self.rejects:
            return []
        first = self.rejects[0]
        return [f"{len(self.rejects):,} bad rows were left out, as {first.place}: {first.reason}"]


def _unless_empty(
    function: Callable[[pa.Table, str], Result], folder: str, table: pa.Table
) -> Result | None:
    return function(table, folder) if table.num_rows else None


def run_folder(scorer: Scorer) -> Path:
    return scorer.folder.absolute().parent.parent


def own_records(scorer: Scorer) -> Records | str:
    """The records whose features and vocabularies the scorer has, or why there are none."""
    folder = run_folder(scorer) / "records"
    if not (folder / manifest.NAME).exists():
        return f"{folder} is not there"
    try:
        records = Records(folder)
    except UserError as error:
        return str(error)
    if any(records.facts["files"][name] != scorer.facts["files"][name] for name in _SCHEMA_FILES):
        return f"{folder} holds other data than version {scorer.version} was trained on"
    return records
