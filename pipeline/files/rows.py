"""The reader's types: parsed rows, rejected rows, a piece of a file, and a file format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.values.arrays import one_array

_FIRST_ROWS = 3000


class Reject(NamedTuple):
    """A bad row: its text if it could not be split into the file's columns, else its cells."""

    line: int
    place: str
    reason: str
    row: str | dict[str, object]


@dataclass
class ParsedRows:
    """Consecutive rows of one file: each is either in `table` or in `rejected`."""

    path: str
    table: pa.Table
    rejected: list[Reject]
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


def encode_repeats(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """With dictionaries for those of the named text columns whose values repeat, so that each
    value is worked on once."""
    for name in names:
        first = table[name][:_FIRST_ROWS]
        is_text = first.type in (pa.string(), pa.large_string())
        if is_text and len(first.unique()) < 0.97 * len(first):
            column = one_array(table[name]).dictionary_encode()
            table = table.set_column(table.schema.get_field_index(name), name, column)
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

    def select(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        """The wanted columns under their wanted names. `names` are the file's, as in `table`."""
        table = table.select([names[at] for at in self.positions.values()])
        # Renaming no columns would lose the number of rows.
        return table.rename_columns(list(self.positions)) if self.positions else table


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


@dataclass(frozen=True)
class Format(ABC):
    """One file whose layout is known."""

    path: str
    names: tuple[str, ...]

    @abstractmethod
    def cut(self, request: Request, size: int, stem: str) -> Iterator[Piece]:
        """Pieces of about `size` bytes; files that it writes have paths that begin with `stem`."""

    @abstractmethod
    def read(self, piece: Piece, request: Request) -> ParsedRows: ...

    @abstractmethod
    def batches(self, request: Request, size: int) -> Iterator[LazyRows]: ...
