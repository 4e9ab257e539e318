"""A column of the sample, as text and by distinct value, whatever type it was stored with."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.values.spelling import NUMBER, spell_decimals

LIST_MARK = "\x1f"
"""Joins the items of a column that was stored as lists."""
_EXAMPLES = 2000
_CODED = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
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
    def of(cls, name: str, parts: list[pa.Array]) -> "Column":
        stored = next((part.type for part in parts if part.null_count < len(part)), pa.null())
        try:
            coded = [
                part if part.type == _CODED else _text(part).dictionary_encode() for part in parts
            ]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cls(
                name, stored, pa.array([], pa.string()), np.full(sum(map(len, parts)), -1), False
            )
        whole = pa.chunked_array(coded, _CODED).combine_chunks()
        column = cls(name, stored, whole.dictionary, whole.indices.fill_null(-1).to_numpy())
        return column.without([""])

    def without(self, texts: Collection[str]) -> "Column":
        """With the texts taken for blanks."""
        gone = pc.is_in(self.values, pa.array(list(texts), pa.string()))
        keep = ~gone.to_numpy(zero_copy_only=False) & (self.counts > 0)
        if keep.all():
            return self
        places = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        return Column(self.name, self.stored, self.values.filter(keep), places[self.codes])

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
        """What is given for each value, for each row that is not blank."""
        return of_values[self.codes[self.codes >= 0]]


def pairs_within(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that share a value, in two arrays. They are random, and not neighbours."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    same = codes[rows[1:]] == codes[rows[:-1]]
    return rows[:-1][same], rows[1:][same]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _text(cells: pa.Array) -> pa.Array:
    if is_list(cells.type):
        if pa.types.is_decimal(cells.type.value_type):
            lists = cells.cast(pa.list_(cells.type.value_type))
            spelled = pa.ListArray.from_arrays(lists.offsets, spell_decimals(lists.values))
            cells = pc.if_else(lists.is_valid(), spelled, None)
        return pc.binary_join(cells.cast(pa.list_(pa.string())), LIST_MARK)
    if pa.types.is_decimal(cells.type):
        return spell_decimals(cells)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    elif pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp(cells.type.unit))
    return cells.cast(pa.string())
