"""Shuffled training batches, without end. The batch of any step can be made again."""

from collections.abc import Iterator

import numpy as np

from clickforest.pipeline.stored import strata
from clickforest.pipeline.stored.records import Examples, Records

BUFFER_BLOCKS = 64
ROWS_PER_PICTURE = 8
LEAST_BLOCKS = 8
"""Per worker. Fewer would make shares so uneven that some rows count far more than others."""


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
    ) -> None:
        self.records, self.size, self.seed, self.picture_slot = records, size, seed, picture_slot
        (number, workers), sizes = worker, records.index["train"][:, 3]
        self.blocks, self.worker, self.forget = np.arange(len(sizes)), 0, forget
        own = size // workers
        self.own_rows = slice(number * own, (number + 1) * own)
        if len(sizes) >= LEAST_BLOCKS * workers:
            self.blocks = np.sort(np.argsort(sizes, kind="stable")[number::workers])
            self.worker, self.size, self.own_rows = number, own, slice(None)
        self.unknown = records.schema.unknown_rows

    def _buffer(
        self, slices: np.ndarray, random: np.random.Generator
    ) -> tuple[Examples, np.ndarray]:
        """The rows of one of `strata.deal`'s buffers, and the order in which to train on them."""
        examples = self.records.slices(slices)
        if self.forget and len(self.unknown):
            self._forget(examples.encoded.ids, random)
        order = random.permutation(examples.rows)
        if self.picture_slot is not None:
            # Runs of rows with one picture, so that a batch needs few passes through the CNN.
            order = order[np.argsort(examples.encoded.ids[order, self.picture_slot], kind="stable")]
            runs = random.permutation(examples.rows)[np.arange(examples.rows) // ROWS_PER_PICTURE]
            order = order[np.argsort(runs, kind="stable")]
        return examples, order

    def _forget(self, ids: np.ndarray, random: np.random.Generator) -> None:
        """Trains the unknown rows on ids like those that they will stand for: the rare ones."""
        most = self.forget / (self.forget + 1)  # the chance of an id seen once
        drawn = random.choice(ids.size, random.binomial(ids.size, most), replace=False)
        counts = self.records.counts[ids.flat[drawn]]
        chance = np.where(counts > 0, (self.forget + 1) / (self.forget + counts), 0)
        hidden = drawn[random.random(len(drawn)) < chance]
        ids.flat[hidden] = self.unknown[hidden % ids.shape[1]]

    def batches(self, step: int = 0) -> Iterator[Examples]:
        """From the batch after `step` steps."""
        blocks = self.records.blocks("train")
        epoch, skip = divmod(step * self.size, int(blocks.rows[self.blocks].sum()))
        buffers = -(-len(self.blocks) // BUFFER_BLOCKS)
        parts: list[Examples] = []
        wanted = self.size
        while True:
            random = np.random.default_rng([self.seed, self.worker, epoch])
            dealt = strata.deal(blocks, random.permutation(self.blocks), buffers)
            for number, slices in enumerate(dealt):
                rows = (slices[:, 2] - slices[:, 1]).sum()
                if skip >= rows:
                    skip -= rows
                    continue
                random = np.random.default_rng([self.seed, self.worker, epoch, number + 1])
                examples, order = self._buffer(slices, random)
                order, skip = order[skip:], 0
                while len(order):
                    parts.append(examples.take(order[:wanted]))
                    order, wanted = order[wanted:], wanted - parts[-1].rows
                    if not wanted:
                        batch = parts[0] if len(parts) == 1 else Examples.concat(parts)
                        yield batch.take(self.own_rows)
                        parts, wanted = [], self.size
            epoch += 1
