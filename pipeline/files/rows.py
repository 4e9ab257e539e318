"""What the reader hands out, and what each file format provides for it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from clickforest.pipeline.files.options import FileOptions


@dataclass(frozen=True)
class Rejected:
    """A row that could not be split into the file's columns."""

    line: int
    reason: str
    text: str


@dataclass
class Rows:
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

    def read(self, piece: Piece, request: Request) -> Rows: ...

    def scan(self, request: Request, size: int) -> Iterator[Rows]: ...
