"""What a feature kind provides.

A kind applies its fitted data in three places: `encode` for Arrow columns (Beam and bulk scoring),
`steps` for single rows, and `graph` for the SavedModel. One property test holds the three equal.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, JsonValue, PositiveInt
from pydantic.json_schema import SkipJsonSchema

from clickforest.pipeline.layout.table import Layout, Tensor
from clickforest.pipeline.values import cells
from clickforest.pipeline.values.arrays import distinct
from clickforest.pipeline.values.missing import numbers_among
from clickforest.runtime.errors import UserError, nearest, quoted
from clickforest.runtime.settings import Settings, Texts

if TYPE_CHECKING:
    from clickforest.pipeline.layout.graph import Graph

CONSTANT = "is constant in the training rows, and adds nothing"
Columns = Mapping[str, pa.Array]
Ragged = tuple[np.ndarray, np.ndarray]


class Op(IntEnum):
    """What the row encoder (encoding/row_kernel.py) can do with a cell."""

    ID = 0
    NUMBER = 1
    IDS = 2
    TEXT = 3
    OVERLAP = 4
    VECTOR = 5
    TIME = 6
    CROSS = 7
    COUNTER = 8
    POSITION = 9


class Step(NamedTuple):
    op: Op
    columns: Sequence[str]
    """The cells that it reads."""
    field: str = ""
    value: str = ""
    """The field and the first value that it writes."""
    constants: Sequence[float] = ()


class Output(NamedTuple):
    """A feature's encoded columns, in the order in which it declared them."""

    ids: Sequence[np.ndarray] = ()
    values: Sequence[np.ndarray] = ()
    lists: Sequence[Ragged] = ()
    hashes: Sequence[np.ndarray] = ()
    """For each of `ids`, if it can be unknown."""


class Feature(Settings):
    kind: str
    name: SkipJsonSchema[str] = ""
    missing: SkipJsonSchema[list[str]] = []
    """The job's `data.missing`, which holds for rows that come from no file too."""

    has_column: ClassVar[bool] = True
    """False for a feature that is made from others."""
    is_live: ClassVar[bool] = False
    """Whether its column is built from earlier events, and is not in the log."""
    is_position: ClassVar[bool] = False
    """Whether it only shifts the logit, and a table of rows may lack its column."""
    holds_ids: ClassVar[bool] = False
    holds_numbers: ClassVar[bool] = False
    holds_lists: ClassVar[bool] = False
    holds_words: ClassVar[bool] = False
    holds_images: ClassVar[bool] = False
    """What a cell of its column holds. The readers and the server go by these."""
    tensor_type: ClassVar[str] = "string"
    """Of its input to the SavedModel."""
    packs: ClassVar[bool] = False
    """Whether the `packed` signature takes all columns of the kind as one matrix."""
    has_ids: ClassVar[bool] = True
    """False for a kind that gives a model's layers no row of the table."""
    is_counted: ClassVar[bool] = True
    """Whether the forest may count its ids. They must keep their meaning from log to log."""
    converts: ClassVar[bool] = False
    """Whether the row encoder gets every value through `plain`, and not only unusual ones."""
    fitted: ClassVar[tuple[str, ...]] = ()
    """The options that fitting fills in, and that a warm start takes from the run before."""

    @property
    def holds_one_number(self) -> bool:
        return self.holds_numbers and not self.holds_lists

    def link(self, features: Mapping[str, "Feature"]) -> Self:
        """Checks its references to other features."""
        return self

    def from_python(self, values: Sequence[object]) -> pa.Array:
        return cells.from_python(self.name, values, getattr(self, "separator", None))

    def plain(self, value: object) -> object:
        """A Python value in a form that the row encoder knows, if there is one."""
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else value

    def from_plain(self, values: Sequence[object]) -> pa.Array:
        """A raw column, from what `plain` gave or from a clean column's values."""
        return self.from_python(values)

    def as_requested(self, raw: pa.Array, layout: "Layout[Feature]") -> pa.Array:
        """A raw column to score, with any cell resolved whose meaning depends on the model."""
        return raw

    def clean(self, raw: pa.Array) -> pa.Array:
        raise NotImplementedError

    def example(self, tokens: list[str], random: np.random.Generator) -> JsonValue:
        """A made-up raw value. `tokens` are a few from its first field's vocabulary."""
        return None

    def vocabularies(self) -> dict[str, "Vocabulary"]:
        """The vocabularies that it owns, by name."""
        return {}

    def tokens(self, column: pa.Array, vocabulary: str) -> pa.Array | None:
        """What a clean column adds to the counts of a vocabulary."""
        return None

    def feeds(self, vocabulary: str) -> bool:
        return vocabulary in self.vocabularies()

    def needs_sample(self) -> bool:
        return False

    def fit(self, sample: pa.Array) -> Self:
        """A copy with its statistics, from a sample of the training rows."""
        return self

    def resolve(self, layout: "Layout[Feature]", rows: int) -> Self:
        """A copy with whatever depends on the fields before it and the number of training rows."""
        return self

    def declare(self, layout: "Layout[Feature]") -> None:
        """Adds its fields and values."""
        raise NotImplementedError

    def bucket_names(self, field: str) -> Sequence[str]:
        """What the rows of a field with no vocabulary stand for, if not for their numbers."""
        return ()

    def slices(self, field: str) -> list[tuple[str, int, int]]:
        """Named ranges of a field's buckets, by which the report divides rows."""
        return []

    def remark_if_constant(self, field: str) -> str | None:
        """What to tell the user if all training rows have one id in the field."""
        return None

    def encode(
        self, columns: Columns, layout: "Layout[Feature]", ids: Sequence[np.ndarray]
    ) -> Output:
        """`ids` are the single fields encoded so far."""
        raise NotImplementedError

    def steps(self, layout: "Layout[Feature]") -> list[Step] | None:
        """Optional: without steps, single rows go through `encode`, which is slower."""
        return None

    def tensor_shape(self) -> list[int | None] | None:
        return [None]

    def to_tensor(self, column: pa.Array) -> np.ndarray:
        """A clean column, as the SavedModel takes it."""
        values, index = distinct(column)
        return values.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)[index]

    def example_spec(self) -> object:
        """How a tf.train.Example holds it."""
        import tensorflow as tf

        return tf.io.FixedLenFeature([], tf.string, "")

    def from_example(self, parsed: Tensor) -> Tensor:
        return parsed

    def blank_in_graph(self, given: Tensor) -> Tensor:
        """The input, with blanks in place of the job's `missing` values."""
        import tensorflow as tf

        if self.tensor_type == "string":
            for word in self.missing:
                given = tf.where((given == word) & (tf.rank(given) == 1), "", given)
        else:
            for number in numbers_among(self.missing):
                given = tf.where(given == number, tf.constant(np.nan, given.dtype), given)
        return given

    @classmethod
    def graph(cls, features: Sequence[Self], graph: "Graph") -> None:
        """Adds all features of the kind at once, since each TensorFlow op has a fixed cost."""
        raise NotImplementedError

    def _refer(
        self, name: str, features: Mapping[str, "Feature"], kinds: Sequence[str]
    ) -> "Feature":
        where = f"feature {quoted(self.name)}: `of` names {quoted(name)}"
        if name not in features:
            raise UserError(f"{where}, which is not a feature; {nearest(name, features)}")
        if features[name].kind not in kinds:
            raise UserError(f"{where}, which is {features[name].kind}, not {' or '.join(kinds)}")
        return features[name]


FeatureLayout = Layout[Feature]


class Keyed(Feature):
    """A feature that is built from the earlier events that share a key with the row."""

    is_live = True

    by: Texts = Field(min_length=1)
    """The key: a column of ids, or several."""

    def link(self, features: Mapping[str, Feature]) -> Self:
        for name in self.by:
            if name in features and features[name].kind not in ("categorical", "numeric"):
                kind = features[name].kind
                raise UserError(f"feature {quoted(self.name)}: `by` names a {kind}, not an id")
        return super().link(features)


class Vocabulary(Settings):
    min_count: PositiveInt = 2
    """Ids seen fewer times in training share the unknown row."""
    max_size: PositiveInt = 20_000_000
    """The most ids to keep, most frequent first."""


class IdFeature(Feature, Vocabulary):
    hash_buckets: PositiveInt | None = None
    """Hash ids into this many rows, and keep no vocabulary."""

    def vocabularies(self) -> dict[str, Vocabulary]:
        return {} if self.hash_buckets else {self.name: self}

    def _reserve(self, layout: "Layout[Feature]") -> None:
        layout.reserve(self.name, self.hash_buckets, hashed=bool(self.hash_buckets))
