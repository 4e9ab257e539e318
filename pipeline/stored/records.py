"""The records folder: encoded rows in blocks, and the schema that made them."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema, mapped
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.label import Label
from clickforest.pipeline.label_set import NO_PARENT, LabelSet
from clickforest.pipeline.measures import outliers
from clickforest.pipeline.measures.task import TASKS, Task
from clickforest.pipeline.stored import strata, tfrecord
from clickforest.pipeline.stored.blocks import BlockReader, RawBlock
from clickforest.pipeline.stored.manifest import Manifest
from clickforest.pipeline.stored.shards import Shards
from clickforest.runtime import storage

BLOCK_ROWS = 512
_REFERENCE_ROWS = 200_000
REFIT = "refit"
"""The folder, inside a records folder, whose train split has the split-off rows too."""
_TYPES = {
    "ids": "<i4",
    "values": "<f4",
    "lengths": "<i4",
    "items": "<i4",
    "unknown": "<i4",
    "label": "<f4",
    "weight": "<f4",
    "group": "<i8",
}


def joined(blocks: Sequence[RawBlock], name: str) -> np.ndarray:
    """A feature's numbers. They are copied even for one block, as stored bytes are not aligned."""
    return np.concatenate([block.stored(name) for block in blocks]).view(_TYPES[name])


class Examples(NamedTuple):
    encoded: Encoded
    label: np.ndarray
    weight: np.ndarray
    """[rows] for one label. For all, they are [rows, labels], with NaN and 0 for an unknown one."""
    group: np.ndarray
    """A hash of the group column or else of the session's, or zeros."""

    @property
    def rows(self) -> int:
        return len(self.label)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.encoded.take(rows), *(column[rows] for column in self[1:]))

    @classmethod
    def concat(cls, parts: Sequence["Examples"]) -> "Examples":
        encoded, *columns = zip(*parts, strict=True)
        return cls(Encoded.concat(encoded), *map(np.concatenate, columns))


def selected(examples: Examples, number: int, parent: int = NO_PARENT) -> Examples:
    """From all labels to one, on the rows that have it and in which `parent` happened."""
    label, weight = (np.ascontiguousarray(each[:, number]) for each in examples[1:3])
    one = examples._replace(label=label, weight=weight)
    wanted = has_label(examples.label, number, parent)
    return one if wanted.all() else one.take(np.flatnonzero(wanted))


def has_label(targets: np.ndarray, number: int, parent: int = NO_PARENT) -> np.ndarray:
    known = ~np.isnan(targets[:, number])
    return known if parent == NO_PARENT else known & (targets[:, parent] == 1)


def pack(block: Examples) -> bytes:
    lists, hashes = block.encoded.lists(), block.encoded.hashes.view(np.int32).ravel()
    cells = np.flatnonzero(hashes)
    arrays = {
        "ids": block.encoded.ids,
        "values": block.encoded.values,
        "lengths": np.array([lengths for lengths, _ in lists]),
        "items": np.concatenate([np.zeros(0, np.int32), *(items for _, items in lists)]),
        "unknown": np.array([cells, hashes[cells]]),
        **{name: getattr(block, name) for name in ("label", "weight", "group")},
    }
    return tfrecord.pack({k: np.asarray(arrays[k], kind).tobytes() for k, kind in _TYPES.items()})


def _unpack(block: RawBlock, unknown_rows: np.ndarray) -> Examples:
    arrays = {name: joined([block], name) for name in block.features}
    rows = len(arrays["group"])
    lengths = arrays["lengths"].reshape(-1, rows)
    items = np.split(arrays["items"], lengths.sum(axis=1).cumsum())
    by_row = ("ids", "values", "label", "weight")
    ids, values, label, weight = (arrays[name].reshape(rows, -1) for name in by_row)
    encoded = Encoded.of(ids, values, list(zip(lengths, items, strict=False)))
    if "unknown" in arrays:
        cells, hashes = arrays["unknown"].reshape(2, -1)
    else:  # format 1 has lost the tokens, so each counts as one that was seen once
        cells = np.flatnonzero(ids == unknown_rows)
        checksum = block.data[block.end - 4 : block.end].tolist()
        hashes = np.random.default_rng(checksum).integers(1, 2**31, len(cells), np.int32)
    encoded.hashes.ravel()[cells] = hashes.view(np.uint32)
    return Examples(encoded, label, weight, arrays["group"])


def feature_spec(schema: Schema, labels: int = 1) -> dict[str, object]:
    """What a reader in stock TensorFlow needs. Each feature is one string, for `decode_raw`."""
    shapes = {
        "ids": [-1, len(schema.singles)],
        "values": [-1, len(schema.values)],
        "lengths": [len(schema.lists), -1],
        "unknown": [2, -1],
        **({"label": [-1, labels], "weight": [-1, labels]} if labels > 1 else {}),
    }
    return {
        "features": {
            name: {"dtype": np.dtype(kind).name, "shape": shapes.get(name, [-1])}
            for name, kind in _TYPES.items()
        },
        "ids": [field.name for field in schema.singles],
        "values": list(schema.values),
        "lengths": [field.name for field in schema.lists],
        "table_rows": schema.rows,
    }


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05d}.tfrecord"


class LogManifest(Manifest):
    """How to read and judge a log like the one that was trained on."""

    label: Label
    other_labels: list[Label] = []
    score: dict[str, float] = {}
    clock: Time | None = None
    """Of a log with a late label."""
    group: str | None
    weight: str | None
    file_options: FileOptions
    skipped: str | None = None
    """A digest of the lines that `skip_lines` skipped."""
    max_bad_rows: int

    @property
    def task(self) -> Task:
        return TASKS[self.label.task]

    @property
    def labels(self) -> LabelSet:
        return LabelSet([self.label, *self.other_labels], self.score)


class LabelStatistics(NamedTuple):
    mean: float
    deviation: float
    mean_weight: float
    rows: int


class RecordsManifest(LogManifest):
    kind = "records"

    negative_rate: float
    overlap: bool
    """Whether held-out rows are, or were, training rows."""
    rejected: int
    rows_digest: str = ""
    """Stands for the log's rows, however they are split or spread over files."""
    random_split: bool = False
    """Whether valid is a random sample of the training files."""
    new_share: float = 1.0
    """Of the rows that the model before had not learned."""
    all_new: bool = False
    """Whether its log and this one are known to share next to no rows."""
    repeats: float | None = None
    """The share of rows that equal an earlier row."""
    images: dict[str, list[int | float]] = {}
    """The stamp of each picture's file."""
    rows: dict[str, int] = {}
    mean: float = 0.0
    deviation: float = 0.0
    mean_weight: float = 1.0
    """Of the training rows' labels and weights, after any negatives were dropped."""
    by_label: list[tuple[LabelStatistics, LabelStatistics]] = []
    """With several labels, the same for each: on all rows, and where its parent happened."""


class Records:
    """Its examples have the main label, and are those rows in which that is known."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.shards = folder, Shards(folder)
        self.manifest = RecordsManifest.read(folder, verify=False)  # blocks have checksums
        self.schema = Schema.load(folder / "schema")
        self.label, self.task, self.rows = (
            self.manifest.label,
            self.manifest.task,
            self.manifest.rows,
        )
        self.labels, self._stored = self.manifest.labels, self.manifest
        self.label_number, self._parent, self._has_every_label = 0, NO_PARENT, False
        self.share_of_rows = 1.0
        """Of the training rows, about the share that its examples are."""
        self.counts = mapped(folder / "counts.npy")
        """How often each table row's token occurs in training; 0 for rows without a token."""
        self.index = {split: mapped(folder / f"{split}.index.npy") for split in self.rows}
        """Each block's shard, offset, size in bytes and number of rows."""

    def of_label(self, number: int, given_parent: bool = False) -> "Records":
        """The same records with another label, or with only the rows whose parent happened."""
        view, label = self._view(has_every_label=False), self.labels.labels[number]
        view.label, view.task, view.label_number = label, TASKS[label.task], number
        view._parent = self.labels.parents[number] if given_parent else NO_PARENT
        if self._stored.by_label:
            own = self._stored.by_label[number][given_parent]._asdict()
            view.share_of_rows = own.pop("rows") / self.rows["train"]
            view.manifest = self._stored.model_copy(update={"label": label, **own})
        return view

    def with_every_label(self) -> "Records":
        """Its examples have all rows, and labels and weights of [rows, labels]."""
        return self._view(has_every_label=True)

    def _view(self, has_every_label: bool) -> "Records":
        view = copy.copy(self)
        vars(view).pop("_training_outcomes", None)
        view._has_every_label = has_every_label
        return view

    def select(self, examples: Examples) -> Examples:
        """Its own examples, from some with every label."""
        if self._has_every_label:
            return examples
        return selected(examples, self.label_number, self._parent)

    @property
    def is_remote(self) -> bool:
        """Whether the shards are in an object store."""
        return storage.is_remote(self.shards.location)

    @property
    def offset(self) -> float:
        """What dropping negatives added to the log-odds of the training rows."""
        return -float(np.log(self.manifest.negative_rate))

    @property
    def mean(self) -> float:
        """The mean label of the training rows, before any negatives were dropped."""
        mean = self.manifest.mean
        if self.manifest.negative_rate == 1:
            return mean
        return mean / (mean + (1 - mean) / self.manifest.negative_rate)

    def weight_with_dropped(self, train: Examples) -> np.ndarray:
        """The weights of training rows, with each negative standing for the dropped ones too."""
        return train.weight / np.where(train.label > 0, 1, self.manifest.negative_rate)

    @cached_property
    def refit(self) -> "Records | None":
        folder = self.folder / REFIT
        return Records(folder) if folder.exists() else None

    def blocks(self, split: str) -> strata.Blocks:
        shards, rows = self.index[split][:, 0], self.index[split][:, 3]
        path = self.folder / f"{split}.means.npy"
        means = np.load(path) if path.exists() else np.zeros(len(rows))  # format 1 has none
        return strata.Blocks(shards, rows, strata.strata_of(means, rows, self.manifest.deviation))

    def raw_blocks(self, split: str, numbers: Iterable[int]) -> Iterator[list[RawBlock]]:
        """In the given order, in groups that share their `data`."""
        lines = self.index[split][np.fromiter(numbers, np.int64)]
        return BlockReader(self.shards, partial(shard_name, split), self.folder).groups(lines)

    def _each(self, split: str, numbers: Iterable[int]) -> Iterator[Examples]:
        for group in self.raw_blocks(split, numbers):
            yield from (_unpack(block, self.schema.unknown_rows) for block in group)

    def read(self, split: str, blocks: Iterable[int]) -> Examples:
        return self.select(Examples.concat(list(self._each(split, blocks))))

    def slices(self, slices: np.ndarray) -> Examples:
        """The training rows of one of `strata.deal`'s buffers."""
        blocks = zip(self._each("train", slices[:, 0]), slices, strict=True)
        parts = [block.take(slice(start, end)) for block, (_, start, end) in blocks]
        return self.select(Examples.concat(parts))

    def block(self, split: str, number: int) -> Examples:
        (block,) = self._each(split, [number])
        return self.select(block)

    def chunks(self, split: str, limit: int | None = None, blocks: int = 16) -> Iterator[Examples]:
        """A split in bounded memory; with `limit`, a sample of about that many rows."""
        sizes = self.index[split][:, 3]
        if limit is not None and limit < self.rows[split]:
            sizes = strata.sample_sizes(self.blocks(split), limit)
        numbers, random = np.flatnonzero(sizes), np.random.default_rng(0)

        def sampled(block: Examples, size: int) -> Examples:
            if size == block.rows:
                return block
            return block.take(np.sort(random.permutation(block.rows)[:size]))

        samples = map(sampled, self._each(split, numbers), sizes[numbers])
        while chunk := list(itertools.islice(samples, blocks)):
            yield self.select(Examples.concat(chunk))

    def sample(self, split: str, limit: int | None = None) -> Examples:
        return Examples.concat(list(self.chunks(split, limit)))

    def validation(self, limit: int) -> Examples:
        """The rows on which to choose and calibrate: a sample of valid, with outliers capped."""
        return self.with_caps(self.sample("valid", limit))

    def with_caps(self, valid: Examples) -> Examples:
        label, weight = self.capped(valid.label, valid.weight)
        return valid._replace(label=label, weight=weight)

    def capped(self, label: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Held-out rows' labels and weights, with none that is extreme by the training rows."""
        if not self.task.has_classes:
            label = outliers.capped(label, self._training_outcomes[0])
        if self.manifest.weight:
            weight = np.minimum(weight, outliers.capped(weight, self._training_outcomes[1]))
        return label, weight

    @cached_property
    def _training_outcomes(self) -> np.ndarray:
        """[2, rows]: the labels and the weights of a sample."""
        return np.hstack([(c.label, c.weight) for c in self.chunks("train", _REFERENCE_ROWS)])
