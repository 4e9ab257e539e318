"""The fitted features of a job: plain data, and how rows are encoded with it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.events.data import EventData
from clickforest.pipeline.events.joining import Joiner
from clickforest.pipeline.features import KINDS, Feature, parse_feature
from clickforest.pipeline.features.base import Columns, Ragged
from clickforest.pipeline.features.lists import History, lengths_of
from clickforest.pipeline.layout.table import Layout, TableField
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN, VocabularyTable
from clickforest.pipeline.values import cells, words
from clickforest.runtime.errors import BadValue, UserError, quoted
from clickforest.runtime.jit import frozen

Field = TableField[Feature]
_EVENTS = "events"


def in_layout_order(features: Iterable[Feature]) -> list[Feature]:
    return sorted(features, key=lambda feature: list(KINDS).index(feature.kind))


def timelines(features: Iterable[Feature]) -> list[list[str]]:
    """The names of the sequences, with parallel ones together."""
    groups: dict[object, list[str]] = {}
    for feature in features:
        if isinstance(feature, History):
            groups.setdefault(feature.timeline or (feature.name,), []).append(feature.name)
    return list(groups.values())


def clean(features: Iterable[Feature], raw: Columns) -> dict[str, pa.Array]:
    """Raw columns, checked and in their one form. Absent columns are left out."""
    features = [feature for feature in features if feature.has_column and feature.name in raw]
    columns = {f.name: f.clean(cells.blanked(raw[f.name], f.missing)) for f in features}
    for first, *others in timelines(features):
        for name in others:
            a, b = lengths_of(columns[first]), lengths_of(columns[name])
            rows = np.flatnonzero(a != b).tolist()
            if rows:
                other = f"the parallel history {quoted(first)}"
                raise BadValue(
                    name, rows, [f"has {b[r]} items, but {other} has {a[r]}" for r in rows]
                )
    return columns


class SchemaLayout(Layout[Feature]):
    """The features and their places, without the vocabularies. A network needs no more."""

    def __init__(self, features: Iterable[Feature], vocabulary_sizes: Mapping[str, int]) -> None:
        super().__init__(vocabulary_sizes)
        self.features = {feature.name: feature for feature in in_layout_order(features)}
        self.slots = {name: self._declare(feature) for name, feature in self.features.items()}
        """Each feature's single fields, values and list fields."""
        self.timelines = timelines(self.features.values())
        self.inputs = {name: f for name, f in self.features.items() if f.has_column}
        """The features that have a column."""
        self.has_images = any(feature.holds_images for feature in self.inputs.values())
        self.position = next((f for f in self.singles if f.feature.is_position), None)
        firsts = [self.block(field.name).first for field in self.singles]
        self.unknown_rows = np.array(firsts, np.int32) + UNKNOWN
        """Each single field's table row for an id that is not in its vocabulary."""

    def _declare(self, feature: Feature) -> list[slice]:
        groups = (self.singles, self.values, self.lists)
        before = [len(group) for group in groups]
        feature.declare(self)
        return [slice(start, len(group)) for start, group in zip(before, groups, strict=True)]


class Schema(SchemaLayout):
    def __init__(
        self,
        features: Iterable[Feature],
        vocabulary_sizes: Mapping[str, int],
        vocabulary_table: VocabularyTable,
        folding: np.ndarray,
    ) -> None:
        super().__init__(features, vocabulary_sizes)
        self.vocabulary_table, self.folding = vocabulary_table, folding
        self.events: EventData | None = None
        """For a job with side tables, counters or histories."""

    @classmethod
    def build(
        cls, features: Sequence[Feature], vocabularies: Mapping[str, pa.Array], rows: int
    ) -> "Schema":
        layout = Layout[Feature]({name: len(tokens) for name, tokens in vocabularies.items()})
        resolved = []
        for feature in in_layout_order(features):
            resolved.append(feature.resolve(layout, rows))
            resolved[-1].declare(layout)
        blocks = layout.blocks.items()
        tokens = [(block, vocabularies[name]) for name, block in blocks if name in vocabularies]
        vocabulary_table = VocabularyTable.build(layout.rows, tokens)
        has_text = any(feature.holds_words for feature in features)
        folding = words.fold_table() if has_text else frozen(np.zeros(0, np.int32))
        return cls(resolved, layout.vocabulary_sizes, vocabulary_table, folding)

    @property
    def joiner(self) -> Joiner | None:
        return Joiner(self.features.values(), self.events.rules) if self.events else None

    def local_ids(self, encoded: Encoded) -> Iterator[tuple[str, np.ndarray]]:
        """Each field's ids, from the start of its block. An empty list is one missing id."""
        lists = encoded.lists()
        for name, field in self.fields.items():
            first = self.block(name).first
            if field.many:
                lengths, items = lists[field.slot]
                yield name, np.append(items - first, np.full((lengths == 0).sum(), MISSING))
            else:
                yield name, encoded.ids[:, field.slot] - first

    def encode(self, columns: Columns, context: Encoded | None = None) -> Encoded:
        """From clean columns. Features without a column take the one row of `context`."""
        rows = len(next(iter(columns.values())))
        ids: list[np.ndarray] = []
        values: list[np.ndarray] = []
        lists: list[Ragged] = []
        hashes = np.zeros((rows, len(self.singles)), np.uint32)
        shared = context.lists() if context else []
        for name, feature in self.features.items():
            singles, numbers, many = self.slots[name]
            if context and feature.has_column and name not in columns:
                hashes[:, singles] = context.hashes[0, singles]
                ids += list(context.ids[0, singles, None])
                values += list(context.values[0, numbers, None])
                lists += shared[many]
            else:
                output = feature.encode(columns, self, ids)
                ids += output.ids
                values += output.values
                lists += output.lists
                for slot, column in enumerate(output.hashes, singles.start):
                    hashes[:, slot] = column
        id_matrix, value_matrix = _matrix(ids, rows, np.int32), _matrix(values, rows, np.float32)
        return Encoded.of(id_matrix, value_matrix, lists, hashes)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        features = [feature.model_dump(mode="json") for feature in self.features.values()]
        described = {"features": features, "vocabulary_sizes": self.vocabulary_sizes}
        (folder / "schema.json").write_text(json.dumps(described, indent=1))
        for name, array in self.vocabulary_table._asdict().items():
            np.save(folder / f"{name}.npy", array)
        # As distances from each code point the table is nearly all zeros, and packs to a few kB.
        shifts = np.where(
            self.folding == words.SPACE, -(2**31), self.folding - _points(self.folding)
        )
        np.savez_compressed(folder / "folding.npz", shifts=shifts.astype(np.int32))
        if self.events:
            self.events.save(folder / _EVENTS)

    @classmethod
    def load(cls, folder: Path) -> "Schema":
        described = json.loads((folder / "schema.json").read_text())
        features = [parse_feature(entry["name"], entry) for entry in described["features"]]
        vocabulary_table = VocabularyTable(
            *(mapped(folder / f"{name}.npy") for name in VocabularyTable._fields)
        )
        with np.load(folder / "folding.npz") as packed:
            shifts = packed["shifts"]
        folding = frozen((shifts + _points(shifts)).clip(words.SPACE, 0x10FFFF).astype(np.int32))
        schema = cls(features, described["vocabulary_sizes"], vocabulary_table, folding)
        if any(b.size < RESERVED + b.hashed for b in schema.blocks.values()):
            raise UserError("the vocabulary sizes are damaged")
        if len(folding) != words.TABLE_SIZE and any(f.holds_words for f in features):
            raise UserError("the table of letters is damaged")
        vocabulary_table.check(schema.rows)
        if (folder / _EVENTS).exists():
            schema.events = EventData.load(folder / _EVENTS)
        return schema


def mapped(path: Path) -> np.ndarray:
    """A stored array, memory-mapped so that processes share it."""
    return frozen(np.load(path, mmap_mode="r"))


def _points(table: np.ndarray) -> np.ndarray:
    return np.arange(len(table))


def _matrix(columns: Sequence[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    matrix: np.ndarray = np.empty((rows, len(columns)), dtype)
    for target, column in zip(matrix.T, columns, strict=True):
        target[:] = column
    return matrix
