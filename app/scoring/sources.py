"""The rows to score, from files or a table, read as the training files were."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files, rejects
from clickforest.pipeline.errors import UserError, quoted
from clickforest.pipeline.features import Feature
from clickforest.serving import tables
from clickforest.serving.scorer import Scorer

Source = Any
"""A DataFrame, an Arrow table, a path, a glob, or a list of paths and globs."""
Result = TypeVar("Result")
_TABLE_ROWS = 65_536


def paths_of(source: Source) -> list[str]:
    given = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise UserError(f"rows come as a DataFrame or as paths, not {quoted(source)}")
    return files.expand([os.fspath(path) for path in given])


def how_to_read(scorer: Scorer) -> tuple[files.FileOptions, list[str], list[str]]:
    numbers = [name for name, form in scorer.inputs.items() if form == "number"]
    return files.FileOptions(**scorer.facts["file_options"]), list(scorer.inputs), numbers


def scan(scorer: Scorer, path: str, extra: Sequence[str] = (), **more: Any) -> Iterator[files.Rows]:
    """A file's rows, read as the training files were, with the scorer's columns and `extra`."""
    options, wanted, numbers = how_to_read(scorer)
    return files.scan(path, options, list(dict.fromkeys([*wanted, *extra])), numbers, **more)


def with_image_paths(scorer: Scorer, table: pa.Table, folder: str) -> pa.Table:
    """The SavedModel reads each image from its path. The forest knows it by its name as written."""
    for name, form in scorer.inputs.items():
        if form == "image" and scorer.engine == "savedmodel":
            names = scorer.schema.inputs[name].clean(table[name].combine_chunks()).to_pylist()
            paths = pa.array([os.path.join(folder, n) if n else None for n in names], pa.string())
            table = table.set_column(table.column_names.index(name), name, paths)
    return table


def first_rows(
    scorer: Scorer, path: str, count: int, images: str | None = None
) -> list[dict[str, Any]]:
    """Up to `count` good rows, as a caller would have them."""
    found: list[dict[str, Any]] = []
    for rows in scan(scorer, path, size=2 << 20):
        rows.table = with_image_paths(
            scorer, rows.table.slice(0, count), images or os.path.dirname(path)
        )
        _, kept, _ = rejects.sift(rows, scorer.score_many, scorer.facts["max_bad_rows"])
        found += rows.table.take(kept).to_pylist()
        if len(found) >= count:
            break
    return found[:count]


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
        for path in paths_of(self.source):
            yield from scan(self.scorer, path, self.extra, optional=self.optional)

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
