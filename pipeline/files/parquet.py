"""Parquet, read by row groups with the types that it has."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from clickforest.pipeline import storage
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.files import content
from clickforest.pipeline.files.rows import Piece, Request, Rows
from clickforest.pipeline.files.values import without_missing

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
                    for first, table in self._tables(file, groups, request, size, line):
                        stored = f"{stem}-{first:013}.arrow"
                        with (
                            storage.create(stored) as out,
                            pa.ipc.new_stream(out, table.schema) as to,
                        ):
                            to.write(table)
                        yield Piece(self, first, stored, 0, 0)
                elif rows:
                    yield Piece(self, line, self.path, groups.start, groups.stop)
                line += rows

    def read(self, piece: Piece, request: Request) -> Rows:
        if piece.stored != self.path:
            with content.opened(piece.stored) as stored:
                table = pa.ipc.open_stream(stored.read()).read_all()
        else:
            with _opened(self.path) as file:
                groups = range(piece.start, piece.stop)
                table = file.read_row_groups(groups, self._stored(request), use_threads=False)
        return self._rows(table, piece.first_line, request)

    def scan(self, request: Request, size: int) -> Iterator[Rows]:
        with _opened(self.path) as file:
            line = 1
            for groups, rows, _ in self._runs(file, request, size):
                for first, table in self._tables(file, groups, request, size, line):
                    yield self._rows(table, first, request)
                line += rows

    def _stored(self, request: Request) -> list[str]:
        return list(dict.fromkeys(self.names[at] for at in request.positions.values()))

    def _rows(self, table: pa.Table, first: int, request: Request) -> Rows:
        table = table.select([self.names[at] for at in request.positions.values()])
        table = table.rename_columns(list(request.positions)) if request.positions else table
        table = without_missing(table, request.options.missing)
        return Rows(self.path, table, [], partial(range, first, first + len(table)), "row")

    def _weight(self, file: pq.ParquetFile, groups: Sequence[int], request: Request) -> int:
        """About the bytes that the wanted columns take once decoded."""
        names, weight = set(self._stored(request)), 0
        for group in map(file.metadata.row_group, groups):
            for column in map(group.column, range(group.num_columns)):
                path = column.path_in_schema
                if path in names or path.rsplit(".", 2)[0] in names:
                    weight += max(
                        column.total_uncompressed_size, _width(column) * column.num_values
                    )
        return weight

    def _runs(
        self, file: pq.ParquetFile, request: Request, size: int
    ) -> Iterator[tuple[range, int, int]]:
        """Consecutive row groups of `size` bytes at most, or one larger, with rows and weight."""
        start = rows = total = 0
        for group in range(file.num_row_groups):
            weight = self._weight(file, [group], request)
            if rows and total + weight > size:
                yield range(start, group), rows, total
                start, rows, total = group, 0, 0
            rows += file.metadata.row_group(group).num_rows
            total += weight
        if rows:
            yield range(start, file.num_row_groups), rows, total

    def _tables(
        self, file: pq.ParquetFile, groups: range, request: Request, size: int, line: int
    ) -> Iterator[tuple[int, pa.Table]]:
        rows = sum(file.metadata.row_group(group).num_rows for group in groups)
        step = max(1, min(rows, rows * size // max(1, self._weight(file, groups, request))))
        for batch in file.iter_batches(step, groups, self._stored(request), use_threads=False):
            yield line, pa.Table.from_batches([batch])
            line += len(batch)


def _width(column: pq.ColumnChunkMetaData) -> int:
    """A long text that repeats is stored once, so its least and greatest values size it."""
    seen = column.statistics
    if column.physical_type == "BYTE_ARRAY" and seen is not None and seen.has_min_max:
        return 4 + (len(seen.min_raw) + len(seen.max_raw)) // 2
    return 8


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
