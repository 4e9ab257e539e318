"""What the reader hands out, and what each file format provides for it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from clickforest.pipeline.files.options import FileOptions

_FIRST_ROWS = 3000


@dataclass(frozen=True)
class Rejected:
    """A row that could not be split into the file's columns."""

    line: int
    reason: str
    text: str


@dataclass
class ParsedRows:
    """Consecutive rows of one file: each is either in `table` or in `rejected`."""

    path: str
    table: pa.Table
    rejected: list[Rejected]
    find_lines: Callable[[], Sequence[int] | np.ndarray] = field(repr=False)
    """Called only when a message needs a line, as it may go over the text again."""
    unit: str = "line"

    @cached_property
    def _lines(self) -> Sequence[int] | np.ndarray:
        return self.find_lines()

    def line(self, row: int) -> int:
        """The line of the file on which the table's row starts; in Parquet, its row number."""
        return int(self._lines[row])

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.line(row)}"


def coded(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """With dictionaries for those of the named text columns whose values repeat, so that each
    value is worked on once."""
    for name in names:
        if (column := table[name]).type in (pa.string(), pa.large_string()):
            first = column[:_FIRST_ROWS]
            if len(first.unique()) < 0.97 * len(first):
                column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                place = table.schema.get_field_index(name)
                table = table.set_column(place, name, column.dictionary_encode())
    return table


LazyRows = Callable[[], ParsedRows]
"""Rows that are fetched but not yet parsed, so that any thread can do that."""


@dataclass(frozen=True)
class Request:
    """The columns to read."""

    positions: Mapping[str, int]
    """Where each wanted name stands among the file's names."""
    numbers: Collection[str]
    options: FileOptions


@dataclass(frozen=True)
class Piece:
    """Whole rows of a file, which any worker can read without the rest."""

    format: "Format"
    first_line: int
    stored: str
    """The user's file, or an unpacked part of it."""
    start: int
    stop: int
    """A range of bytes in `stored`, or of Parquet row groups."""

    @property
    def path(self) -> str:
        return self.format.path


class Format(Protocol):
    """One file whose layout is known."""

    @property
    def path(self) -> str: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    def cut(self, request: Request, size: int, stem: str) -> Iterator[Piece]:
        """Pieces of about `size` bytes; files that it writes have paths that begin with `stem`."""

    def read(self, piece: Piece, request: Request) -> ParsedRows: ...

    def parts(self, request: Request, size: int) -> Iterator[LazyRows]: ...
