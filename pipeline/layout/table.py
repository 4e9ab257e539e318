"""Where each field's rows lie in the one embedding table, and each value in a row."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from clickforest.pipeline.layout.vocabulary import RESERVED, Block, VocabularyTable
from clickforest.runtime.errors import UserError, quoted

Tensor = Any
"""TensorFlow has no type stubs, and is slow to import."""
Owner = TypeVar("Owner")
"""The feature that declared a field or a value."""


class TableField(NamedTuple, Generic[Owner]):
    """Something that gets an embedding: one id per row, or a list of them."""

    name: str
    feature: Owner
    block: str
    many: bool
    slot: int
    """Its place among the single fields, or among the list fields."""


class Layout(Generic[Owner]):
    """Each feature declares its part in turn. A schema then adds what look-ups need."""

    vocabulary_table: VocabularyTable
    folding: np.ndarray
    """Each letter's folded form, if a feature has words."""
    timelines: list[list[str]]
    """The names of the sequences, with parallel ones together."""

    def __init__(self, vocabulary_sizes: Mapping[str, int]) -> None:
        self.vocabulary_sizes = dict(vocabulary_sizes)
        self.blocks: dict[str, Block] = {}
        self.fields: dict[str, TableField[Owner]] = {}
        self.singles: list[TableField[Owner]] = []
        self.lists: list[TableField[Owner]] = []
        self.values: dict[str, Owner] = {}
        self.rows = 0

    def reserve(self, name: str, size: int | None = None, hashed: bool = False) -> None:
        """Table rows for `size` ids, by default for the vocabulary of that name."""
        size = (self.vocabulary_sizes[name] if size is None else size) + RESERVED
        self.blocks[name] = Block(self.rows, size, hashed)
        self.rows += size
        if self.rows >= 2**31:
            raise UserError(f"feature {quoted(name)} takes the embedding table past 2^31 rows")

    def add_field(self, name: str, feature: Owner, block: str = "", many: bool = False) -> None:
        if name in self.fields:
            raise UserError(f"two features both make a field {quoted(name)}; rename a column")
        group = self.lists if many else self.singles
        self.fields[name] = TableField(name, feature, block or name, many, len(group))
        group.append(self.fields[name])

    def add_values(self, feature: Owner, names: Sequence[str]) -> None:
        if taken := [name for name in names if name in self.values]:
            raise UserError(f"two features both make a value {quoted(taken[0])}; rename a column")
        self.values.update(dict.fromkeys(names, feature))

    def block(self, field: str) -> Block:
        return self.blocks[self.fields[field].block]

    def tokens(self, vocabulary: str) -> pa.Array:
        return self.vocabulary_table.tokens(self.blocks[vocabulary])

    def lookup(self, field: str, tokens: pa.Array) -> np.ndarray:
        return self.vocabulary_table.rows(self.block(field), tokens)
