"""A column of the sample, held as distinct texts, and the guess at its feature kind."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.values.arrays import is_list
from clickforest.pipeline.values.canonical import NUMBER, canonicalize_decimals
from clickforest.pipeline.values.missing import with_nulls

LIST_MARK = "\x1f"
"""Joins the items of a column that was stored as lists."""
_EXAMPLES = 2000
_CODED = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Guess:
    kind: str | None
    """None if the column is left out."""
    note: str
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    stored: pa.DataType
    values: pa.Array
    """The distinct texts."""
    codes: np.ndarray
    """Each row's place in `values`, or -1 if it is blank."""
    usable: bool = True
    """False if the cells have no form as text, as structs and raw bytes have none."""

    @classmethod
    def of(cls, name: str, chunks: list[pa.Array]) -> "Column":
        stored = next((c.type for c in chunks if c.null_count < len(c)), pa.null())
        try:
            coded = [c if c.type == _CODED else _text(c).dictionary_encode() for c in chunks]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            blank = np.full(sum(map(len, chunks)), -1)
            return cls(name, stored, pa.array([], pa.string()), blank, usable=False)
        whole = pa.chunked_array(coded, _CODED).combine_chunks()
        column = cls(name, stored, whole.dictionary, whole.indices.fill_null(-1).to_numpy())
        return column.without([""])

    def without(self, texts: Collection[str]) -> "Column":
        """With the texts taken for blanks."""
        keep = np.array(with_nulls(self.values, list(texts)).is_valid()) & (self.counts > 0)
        if keep.all():
            return self
        places = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        return replace(self, values=self.values.filter(keep), codes=places[self.codes])

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    @property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def blanks(self) -> int:
        return len(self.codes) - self.filled

    @cached_property
    def examples(self) -> list[str]:
        """Some distinct values, from all over the sample."""
        return self.values[:: len(self.values) // _EXAMPLES + 1].to_pylist()

    @cached_property
    def words(self) -> list[str]:
        """The words of the name: userID and user_id both give user, id."""
        return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).lower())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values as numbers, if all are."""
        if not self.all_like(NUMBER):
            return None
        return pc.utf8_trim_whitespace(self.values).cast(pa.float64()).to_numpy()

    def like(self, pattern: str) -> np.ndarray:
        """Which values match."""
        found = pc.match_substring_regex(pc.utf8_trim_whitespace(self.values), pattern)
        return found.to_numpy(zero_copy_only=False)

    def all_like(self, pattern: str) -> bool:
        first = self.values[0].as_py().strip() if len(self.values) else ""
        return bool(re.search(pattern, first) and self.like(pattern).all())

    def by_row(self, of_values: np.ndarray) -> np.ndarray:
        """From one entry per distinct value to one per row that is not blank."""
        return of_values[self.codes[self.codes >= 0]]


def pairs_within(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that share a value, in two arrays. They are random, and not neighbours."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    same = codes[rows[1:]] == codes[rows[:-1]]
    return rows[:-1][same], rows[1:][same]


def _text(cells: pa.Array) -> pa.Array:
    if is_list(cells.type):
        if pa.types.is_decimal(cells.type.value_type):
            lists = cells.cast(pa.list_(cells.type.value_type))
            texts = pa.ListArray.from_arrays(lists.offsets, canonicalize_decimals(lists.values))
            cells = pc.if_else(lists.is_valid(), texts, None)
        return pc.binary_join(cells.cast(pa.list_(pa.string())), LIST_MARK)
    if pa.types.is_decimal(cells.type):
        return canonicalize_decimals(cells)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    elif pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp(cells.type.unit))
    return cells.cast(pa.string())
