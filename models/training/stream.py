"""Shuffled training batches, without end. The batch of any step can be made again."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.stored import shuffled, strata
from clickforest.pipeline.stored.records import Examples, Records
from clickforest.runtime.threads import in_threads

BUFFER_BLOCKS = 64
ROWS_PER_PICTURE = 8
_REMOTE_BUFFERS = 4
"""Read at once from an object store, however few the cores: their threads mostly wait."""
LEAST_BLOCKS = 8
"""Per worker. Fewer would make shares so uneven that some rows count far more than others."""


class _Buffer(NamedTuple):
    """Rows that are shuffled together. They depend on nothing else, so any thread may read them."""

    slices: np.ndarray
    """From `strata.deal`."""
    rows: int
    seed: list[int]
    skip: int
    """How many of its rows lie before the first step."""


class Stream:
    """One worker's part of batches of `size` rows.

    Each worker reads blocks of its own and wraps around, so none runs out before another. In a
    small log, all of them read every block, and take their slices of the same batches.
    """

    def __init__(
        self,
        records: Records,
        size: int,
        seed: int,
        forget: float = 0.0,
        worker: tuple[int, int] = (0, 1),
        picture_slot: int | None = None,
        hidden: Mapping[int, float] | None = None,
    ) -> None:
        """`hidden` has the share of rows that get the unknown id, by a single field's slot."""
        self.hidden = hidden or {}
        self.records, self.size, self.seed, self.picture_slot = records, size, seed, picture_slot
        (number, workers), sizes = worker, records.index["train"][:, 3]
        self.blocks, self.worker, self.forget = np.arange(len(sizes)), 0, forget
        own = size // workers
        self.own_rows = slice(number * own, (number + 1) * own)
        if len(sizes) >= LEAST_BLOCKS * workers:
            self.blocks = np.sort(np.argsort(sizes, kind="stable")[number::workers])
            self.worker, self.size, self.own_rows = number, own, slice(None)
        self.unknown = records.schema.unknown_rows

    def batches(self, step: int = 0) -> Iterator[Examples]:
        """From the batch after `step` steps."""
        return map(self.join, self.parts(step))

    def parts(self, step: int, threads: int = 1) -> Generator[list[Examples], None, None]:
        """What each batch has of each buffer, for `join`. `threads` buffers are read ahead."""
        parts: list[Examples] = []
        wanted = self.size
        threads = _REMOTE_BUFFERS if self.records.is_remote else threads
        with closing(in_threads(self._read, self._buffers(step), threads, threads)) as buffers:
            for examples in buffers:
                start = 0
                while start < examples.rows:
                    parts.append(examples.take(slice(start, start + wanted)))
                    start += parts[-1].rows
                    wanted -= parts[-1].rows
                    if not wanted:
                        yield parts
                        parts, wanted = [], self.size

    def join(self, parts: list[Examples]) -> Examples:
        batch = parts[0] if len(parts) == 1 else Examples.concat(parts)
        return batch.take(self.own_rows)

    def _buffers(self, step: int) -> Iterator[_Buffer]:
        blocks = self.records.blocks("train")
        first_epoch, skip = divmod(step * self.size, int(blocks.rows[self.blocks].sum()))
        count = -(-len(self.blocks) // BUFFER_BLOCKS)
        for epoch in itertools.count(first_epoch):
            seed = [self.seed, self.worker, epoch]
            order = np.random.default_rng(seed).permutation(self.blocks)
            for number, slices in enumerate(strata.deal(blocks, order, count), 1):
                rows = int((slices[:, 2] - slices[:, 1]).sum())
                if skip < rows:
                    yield _Buffer(slices, rows, [*seed, number], skip)
                skip = max(skip - rows, 0)

    def _read(self, buffer: _Buffer) -> Examples:
        """In the order in which to train on them."""
        random = np.random.default_rng(buffer.seed)
        cells, draws = self._candidates(buffer.rows, random)
        places = np.empty(buffer.rows, np.int64)
        places[random.permutation(buffer.rows)] = np.arange(buffer.rows)
        examples = shuffled.read(self.records, buffer.slices, places)
        if len(cells):
            rows, slots = np.divmod(cells, len(self.unknown))
            self._forget(examples.encoded.ids, places[rows], slots, draws)
        for slot, share in self.hidden.items():
            examples.encoded.ids[random.random(buffer.rows) < share, slot] = self.unknown[slot]
        if self.picture_slot is not None:
            pictures = examples.encoded.ids[:, self.picture_slot]
            examples = examples.take(_in_runs(pictures, random))
        return examples.take(slice(buffer.skip, None))

    def _candidates(self, rows: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The cells that would be forgotten if each id had been seen once, and a draw for each."""
        size = rows * len(self.unknown)
        if not (self.forget and size):
            return np.zeros(0, np.int64), np.zeros(0)
        count = random.binomial(size, self.forget / (self.forget + 1))
        return random.choice(size, count, replace=False), random.random(count)

    def _forget(
        self, ids: np.ndarray, rows: np.ndarray, slots: np.ndarray, draws: np.ndarray
    ) -> None:
        """Trains the unknown rows on ids like those that they will stand for: the rare ones."""
        counts = self.records.counts.take(ids.take(rows * ids.shape[1] + slots))
        chance = (self.forget + 1) / (self.forget + counts)
        hidden = np.flatnonzero((counts > 0) & (draws < chance))
        ids[rows[hidden], slots[hidden]] = self.unknown[slots[hidden]]


def _in_runs(pictures: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order with runs of rows that show one picture, so that a batch needs few CNN passes."""
    runs = random.permutation(len(pictures))[np.arange(len(pictures)) // ROWS_PER_PICTURE]
    return np.argsort(pictures, kind="stable")[np.argsort(runs, kind="stable")]
