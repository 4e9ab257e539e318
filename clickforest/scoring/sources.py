"""Reads the rows to score, from files or a table, as the training files were read."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.features import Feature
from clickforest.pipeline.files import rejects
from clickforest.runtime import progress, storage
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.threads import cores, in_threads
from clickforest.scoring.replaying import SourceReplay
from clickforest.serving import tables
from clickforest.serving.scorer import Scorer

Source = Any
"""A DataFrame, an Arrow table, a path, a glob, or a list of paths and globs."""
Result = TypeVar("Result")
BatchFunction = Callable[[pa.Table, str], Result]
"""Of good rows, and the folder in which their images' paths start."""
_TABLE_ROWS = 20_000


def paths_of(source: Source) -> list[str]:
    given = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise UserError(f"rows come as a DataFrame or as paths, not {quoted(source)}")
    return files.expand([os.fspath(path) for path in given])


def with_image_paths(scorer: Scorer, table: pa.Table, folder: str) -> pa.Table:
    """The SavedModel reads each image from its path. The forest knows it by its name as written."""
    for name, feature in scorer.inputs.items():
        if feature.holds_images and name in table.column_names and scorer.engine == "savedmodel":
            paths = pa.array(image_paths(scorer, table, name, folder), pa.string())
            table = table.set_column(table.column_names.index(name), name, paths)
    return table


def image_paths(scorer: Scorer, table: pa.Table, name: str, folder: str) -> list[str]:
    """An empty one for a row with no image."""
    names = scorer.schema.inputs[name].clean(table[name].combine_chunks()).to_pylist()
    folder = storage.url_of(folder) or folder  # one with keys in it must not reach a message
    return [entry and os.path.join(folder, entry) for entry in names]


def label_scores_of(scorer: Scorer, table: pa.Table, folder: str) -> np.ndarray:
    """[rows, labels]."""
    return np.column_stack(list(scorer.outputs(with_image_paths(scorer, table, folder)).values()))


class BatchResult(NamedTuple, Generic[Result]):
    """What a function made of consecutive rows of a source."""

    result: Result | None
    """Of the good rows, if there are any."""
    good: np.ndarray
    """A mask. Rows that could not be split into cells count as rows too."""
    bad: list[rejects.Reject]


@dataclass
class SourceReader:
    """One pass over a source, with bad rows treated as the job that trained the scorer says."""

    scorer: Scorer
    source: Source
    images: str | None = None
    skip_lines: int | None = None
    extra: Sequence[str] = ()
    optional: Sequence[str] = ()
    """Columns to read beside the scorer's own."""
    bad: list[rejects.Reject] = field(default_factory=list)

    def __post_init__(self) -> None:
        pa.array([])  # Arrow's first one imports pandas, which no thread may find half imported
        scorer, required = self.scorer, list(self.scorer.required)
        self.replay = None
        if scorer.schema.events and not scorer.has_state:
            self.replay = SourceReplay(scorer)
            required, self.optional = self.replay.required, [*self.optional, *self.replay.optional]
        elif joiner := scorer.schema.joiner:
            self.optional = [*self.optional, *joiner.own, *joiner.joined_columns]
        self.optional = [*self.optional, *(n for n, f in scorer.inputs.items() if f.is_position)]
        self.wanted = list(dict.fromkeys([*required, *self.extra]))
        self.optional = [name for name in dict.fromkeys(self.optional) if name not in self.wanted]
        self.numbers = [
            name for name, feature in self.scorer.inputs.items() if feature.holds_one_number
        ]

    def options(self, path: str) -> files.FileOptions:
        stored = self.scorer.manifest.file_options
        if self.skip_lines is None:
            known = self.scorer.manifest.skipped
            return files.for_another_file(path, stored, self.wanted, known)
        with files.FileOptions.within(""):
            return files.FileOptions(**stored.model_dump() | {"skip_lines": self.skip_lines})

    def completed(self, number: int, batch: files.LazyRows) -> files.ParsedRows:
        """With the columns of side tables, counters and histories."""
        return self.replay.completed(number, batch())[0] if self.replay else batch()

    def _batches(self) -> Iterator[files.LazyRows]:
        if self.replay:
            self.replay.read_events(self._raw_batches)
        for number, batch in enumerate(self._raw_batches()):
            yield partial(self.completed, number, batch)

    def _raw_batches(self) -> Iterator[files.LazyRows]:
        if not tables.is_table(self.source):
            for path in paths_of(self.source):
                options = self.options(path)
                yield from files.lazy_scan(path, options, self.wanted, self.numbers, self.optional)
            return
        names, inputs = (
            [*self.wanted, *tables.present(self.source, self.optional)],
            self.scorer.inputs,
        )
        wanted = {name: inputs.get(name) or Feature(kind="", name=name) for name in names}
        whole = pa.table(tables.columns_of(self.source, wanted))
        for start in range(0, whole.num_rows, _TABLE_ROWS):
            some, places = whole.slice(start, _TABLE_ROWS), partial(range, start, whole.num_rows)
            yield partial(files.ParsedRows, "the table", some, [], places, "row")

    def apply(
        self, function: BatchFunction[Result], batch: files.LazyRows, limit: int | None = None
    ) -> BatchResult[Result]:
        """`function` of the good rows among the batch's first `limit`."""
        rows = batch()
        places = np.arange(rows.table.num_rows)
        if rows.rejected:
            lines = [reject.line for reject in rows.rejected]
            places += np.searchsorted(lines, [rows.line(row) for row in places])
        if limit is not None:
            rows.table = rows.table.slice(0, int(np.searchsorted(places, limit)))
            rows.rejected = rows.rejected[: limit - rows.table.num_rows]
        # Looking an id up again costs less than finding out that it is a repeat.
        ids = {n for n, f in self.scorer.inputs.items() if f.holds_ids and not f.holds_lists}
        others = [name for name in rows.table.column_names if name not in ids]
        rows.table = files.encode_repeats(rows.table, others)
        folder = self.images or os.path.dirname(rows.path)
        result, kept, bad = rejects.sift(
            rows,
            lambda table: function(table, folder) if table.num_rows else None,
            self.scorer.manifest.max_bad_rows,
        )
        good = np.zeros(rows.table.num_rows + len(rows.rejected), bool)
        good[places[kept]] = True
        return BatchResult(result, good, bad)

    def record_rejects(self, done: BatchResult[Result]) -> BatchResult[Result]:
        self.bad += done.bad
        rejects.check(self.bad, self.scorer.manifest.max_bad_rows)
        return done

    def every(self, title: str, function: BatchFunction[Result]) -> Iterator[BatchResult[Result]]:
        """In order. Each core works on a batch of its own, so the scorer needs no threads."""
        self.scorer.threads = 1
        count = 0
        with progress.stage(title) as advance:
            for done in in_threads(partial(self.apply, function), self._batches(), cores()):
                yield self.record_rejects(done)
                count += len(done.good)
                advance(0, f"{count:,} rows")

    def first(self, function: BatchFunction[Result], limit: int) -> Iterator[BatchResult[Result]]:
        """Only so many rows are looked at."""
        for batch in self._batches():
            done = self.record_rejects(self.apply(function, batch, limit))
            yield done
            limit -= len(done.good)
            if not limit:
                return

    def notes(self) -> list[str]:
        if not self.bad:
            return []
        first = self.bad[0]
        return [f"{len(self.bad):,} bad rows were left out, as {first.place}: {first.reason}"]


def first_rows(
    scorer: Scorer,
    source: Source,
    count: int,
    images: str | None = None,
    skip_lines: int | None = None,
) -> list[dict[str, Any]]:
    """Up to `count` good rows, as a caller would have them."""

    def checked(table: pa.Table, folder: str) -> pa.Table:
        table = with_image_paths(scorer, table, folder)
        scorer.score_many(table)
        return table

    limit = count + min(scorer.manifest.max_bad_rows, 100 * count)
    batches = SourceReader(scorer, source, images, skip_lines).first(checked, limit)
    found = (row for done in batches if done.result for row in done.result[:count].to_pylist())
    return list(itertools.islice(found, count))
