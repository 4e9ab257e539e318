"""Parquet, read by row groups with the types that it has."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from clickforest.pipeline.files import content
from clickforest.pipeline.files.rows import LazyRows, ParsedRows, Piece, Request
from clickforest.pipeline.files.values import without_missing
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_LARGEST_GROUP = 4
"""In pieces. A larger row group is decoded once and stored as several."""


@dataclass(frozen=True)
class Parquet:
    path: str
    names: tuple[str, ...]

    @classmethod
    def at(cls, path: str) -> "Parquet":
        with _opened(path) as file:
            return cls(path, tuple(file.schema_arrow.names))

    def cut(self, request: Request, size: int, stem: str) -> Iterator[Piece]:
        packed = content.is_gzip(self.path)
        with _opened(self.path) as file:
            line = 1
            for groups, rows, weight in self._runs(file, request, size):
                if packed or weight > _LARGEST_GROUP * size:
                    for first, table in self._tables(
                        file, groups, request, min(rows, rows * size // weight), line
                    ):
                        stored = f"{stem}-{first:013}.arrow"
                        with (
                            storage.create(stored) as out,
                            pa.ipc.new_stream(out, table.schema) as to,
                        ):
                            to.write(table)
                        yield Piece(self, first, stored, 0, 0)
                else:
                    yield Piece(self, line, self.path, groups.start, groups.stop)
                line += rows

    def read(self, piece: Piece, request: Request) -> ParsedRows:
        if piece.stored != self.path:
            with content.opened(piece.stored) as stored:
                table = pa.ipc.open_stream(stored.read()).read_all()
        else:
            with _opened(self.path) as file:
                groups = range(piece.start, piece.stop)
                table = file.read_row_groups(groups, self._stored(request), use_threads=False)
        return self._rows(table, piece.first_line, request)

    def parts(self, request: Request, size: int) -> Iterator[LazyRows]:
        with _opened(self.path) as file:
            line = 1
            for groups, rows, weight in self._runs(file, request, size):
                for first, table in self._tables(
                    file, groups, request, min(rows, rows * size // weight), line
                ):
                    yield partial(self._rows, table, first, request)
                line += rows

    def _stored(self, request: Request) -> list[str]:
        return list(dict.fromkeys(self.names[at] for at in request.positions.values()))

    def _rows(self, table: pa.Table, first: int, request: Request) -> ParsedRows:
        table = table.select([self.names[at] for at in request.positions.values()])
        table = table.rename_columns(list(request.positions)) if request.positions else table
        table = without_missing(table, request.options.missing)
        return ParsedRows(self.path, table, [], partial(range, first, first + len(table)), "row")

    def _runs(
        self, file: pq.ParquetFile, request: Request, size: int
    ) -> Iterator[tuple[range, int, int]]:
        """Consecutive row groups of `size` bytes at most, or one larger, with rows and bytes."""
        # Stored sizes understate values that repeat, so some rows are decoded and measured. The
        # columns' own metadata is left alone: where it is damaged, Arrow aborts the process.
        first = next(file.iter_batches(256, columns=self._stored(request), use_threads=False), None)
        if first is None:
            return
        row_bytes = sum(getattr(cells, "indices", cells).nbytes for cells in first.columns) / len(
            first
        )
        share = first.num_columns / len(self.names)
        start = rows = total = 0
        for at, group in enumerate(map(file.metadata.row_group, range(file.num_row_groups))):
            weight = int(max(row_bytes * group.num_rows, share * group.total_byte_size, 1))
            if rows and total + weight > size:
                yield range(start, at), rows, total
                start, rows, total = at, 0, 0
            rows += group.num_rows
            total += weight
        if rows:
            yield range(start, file.num_row_groups), rows, total

    def _tables(
        self, file: pq.ParquetFile, groups: range, request: Request, rows: int, line: int
    ) -> Iterator[tuple[int, pa.Table]]:
        """The groups in tables of `rows` rows, each with the number of its first."""
        stored = self._stored(request)
        for batch in file.iter_batches(max(1, rows), groups, stored, use_threads=False):
            yield line, pa.Table.from_batches([batch])
            line += len(batch)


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
