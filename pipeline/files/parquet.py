"""Parquet, read by row groups with the types that it has."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from clickforest.pipeline.files import content
from clickforest.pipeline.files.rows import Format, LazyRows, ParsedRows, Piece, Request
from clickforest.pipeline.values.missing import table_with_nulls
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_LARGEST_GROUP = 4
"""In pieces. A larger row group is decoded once and stored as several."""


class _Run(NamedTuple):
    """Consecutive row groups, with the number of their first row, their rows and their bytes."""

    groups: range
    first: int
    rows: int
    size: int


class Parquet(Format):
    @classmethod
    def at(cls, path: str) -> "Parquet":
        with _opened(path) as file:
            return cls(path, tuple(file.schema_arrow.names))

    def cut(self, request: Request, size: int, stem: str) -> Iterator[Piece]:
        packed = content.is_gzip(self.path)
        with _opened(self.path) as file:
            for run in self._runs(file, request, size):
                if not packed and run.size <= _LARGEST_GROUP * size:
                    yield Piece(self, run.first, self.path, run.groups.start, run.groups.stop)
                    continue
                for first, table in self._tables(file, run, request, size):
                    stored = f"{stem}-{first:013}.arrow"
                    with storage.create(stored) as out, pa.ipc.new_stream(out, table.schema) as to:
                        to.write(table)
                    yield Piece(self, first, stored, 0, 0)

    def read(self, piece: Piece, request: Request) -> ParsedRows:
        if piece.stored != self.path:
            with content.opened(piece.stored) as stored:
                table = pa.ipc.open_stream(stored.read()).read_all()
        else:
            with _opened(self.path) as file:
                groups = range(piece.start, piece.stop)
                table = file.read_row_groups(groups, self._stored(request), use_threads=False)
        return self._rows(table, piece.first_line, request)

    def batches(self, request: Request, size: int) -> Iterator[LazyRows]:
        with _opened(self.path) as file:
            for run in self._runs(file, request, size):
                for first, table in self._tables(file, run, request, size):
                    yield partial(self._rows, table, first, request)

    def _stored(self, request: Request) -> list[str]:
        return list(dict.fromkeys(self.names[at] for at in request.positions.values()))

    def _rows(self, table: pa.Table, first: int, request: Request) -> ParsedRows:
        table = table_with_nulls(request.select(table, self.names), request.options.missing)
        return ParsedRows(self.path, table, [], partial(range, first, first + len(table)), "row")

    def _runs(self, file: pq.ParquetFile, request: Request, size: int) -> Iterator[_Run]:
        """Runs of `size` bytes at most, or of one larger row group."""
        # Stored sizes understate values that repeat, so some rows are decoded and measured. The
        # columns' own metadata is left alone: where it is damaged, Arrow aborts the process.
        batches = file.iter_batches(256, columns=self._stored(request), use_threads=False)
        sample = next(batches, None)
        if sample is None:
            return
        row_bytes = sum(getattr(cells, "indices", cells).nbytes for cells in sample.columns)
        row_bytes /= len(sample)
        share = sample.num_columns / len(self.names)
        run = _Run(range(0), 1, 0, 0)
        for at in range(file.num_row_groups):
            group = file.metadata.row_group(at)
            added = int(max(row_bytes * group.num_rows, share * group.total_byte_size, 1))
            if run.rows and run.size + added > size:
                yield run
                run = _Run(range(at, at), run.first + run.rows, 0, 0)
            groups = range(run.groups.start, at + 1)
            run = _Run(groups, run.first, run.rows + group.num_rows, run.size + added)
        if run.rows:
            yield run

    def _tables(
        self, file: pq.ParquetFile, run: _Run, request: Request, size: int
    ) -> Iterator[tuple[int, pa.Table]]:
        """The run in tables of about `size` bytes, each with the number of its first row."""
        rows = max(1, min(run.rows, run.rows * size // run.size))
        first = run.first
        for batch in file.iter_batches(rows, run.groups, self._stored(request), use_threads=False):
            yield first, pa.Table.from_batches([batch])
            first += len(batch)


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        source = stack.enter_context(content.unpacked(path))
        if content.is_gzip(path):
            # Parquet is read out of order, which gzip allows only by starting over.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, copy)
            source = copy
        try:
            # A buffer makes Arrow read a column page by page, however large its row group is.
            yield pq.ParquetFile(
                source, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise  # The system's failure, such as a full disk, and not the file's.
            raise UserError(f"{path}: the Parquet file is damaged or cut off ({error})") from error
