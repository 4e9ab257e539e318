"""The training loop: steps between checks, until a trial ends."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from clickforest.models.heads import heads_for
from clickforest.models.image_cache import ImageCache
from clickforest.models.image_tower import Tower
from clickforest.models.manifest import Head, OutputScale
from clickforest.models.network import MAIN_TASK, Batch, Network
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.predictor import Predictor
from clickforest.models.trained import set_weights
from clickforest.models.training import devices, new_ids
from clickforest.models.training.bmuf import BlockUpdate
from clickforest.models.training.feeder import Feeder
from clickforest.models.training.step import Stepper
from clickforest.models.training.stream import Stream
from clickforest.models.training.validation import Trial, Validator, diverged
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import progress

_UNREAD_LOSSES = 100
"""Reading a loss waits for the device to finish its work, so they are read this many at once."""


class StoredLayers(NamedTuple):
    """Those of an earlier network with pretrained towers, which then need not be fetched."""

    towers: dict[str, Tower]
    weights: list[np.ndarray]


class Loop:
    def __init__(
        self,
        records: Records,
        model: ModelOptions,
        options: TrainOptions,
        seed: int,
        strategy: tf.distribute.Strategy,
        image_cache: ImageCache | None = None,
        output: OutputScale | None = None,
        stored: StoredLayers | None = None,
        heads: Sequence[Head] = (),
    ) -> None:
        self.records, self.options, self.seed, self.strategy = records, options, seed, strategy
        keras.utils.set_random_seed(seed)
        shift = float(records.task.inverse_link(np.array(records.mean)))
        output = output or OutputScale(shift, records.task.unit(records.manifest.deviation))
        towers = stored.towers if stored else None
        with devices.precision(bool(options.mixed_precision)):
            self.network = Network(
                records.schema,
                model,
                records.task,
                output,
                strategy,
                towers,
                heads or heads_for(records),
            )
        if stored:  # before the image cache passes the pictures through the frozen towers
            set_weights(self.network.layer_weights, stored.weights)
        with strategy.scope():
            self.stepper = Stepper(self.network, options, records.rows["train"], records.offset)
            self.blocks = BlockUpdate(self.stepper, options.bmuf) if options.bmuf else None
        self.table = self.stepper.table
        self.first_values = [variable.numpy() for variable in self.stepper.variables()]
        self.image_cache = image_cache or ImageCache(records, self.network)
        self.predict = Predictor(self.network, self.image_cache)
        self.check = Validator(self.stepper, self.predict, records)
        self.valid = self.check.by_label[MAIN_TASK][1]
        if options.wide.l2_by_count or options.embeddings.l2_by_count:
            share = self.stepper.own_rows / self.stepper.batch_size
            with strategy.scope():
                self.table.set_counts(_counts(records) * share)
        worker = devices.worker(strategy)
        trained_images = (f.slot for f, cnn in self.network.image_fields() if not cnn.frozen)
        slot = next(trained_images, None)
        size, hidden = self.stepper.batch_size, new_ids.by_slot(options.hide or {}, records.schema)
        self.stream = Stream(records, size, seed, options.forget, worker, slot, hidden)
        own = strategy.extended.worker_devices
        self.feeder = Feeder(self.network, self.image_cache, own, records.manifest.mean_weight)
        if self.stepper.compiles:
            self.feeder.fix_shapes(self.stream.batches())

    @property
    def decays(self) -> bool:
        """Whether a trial's strength changes anything."""
        halves = zip(self.table.optimizers, self.table.widths, strict=True)
        return any(optimizer.decays and width for optimizer, width in halves)

    def reset(self) -> None:
        self.table.reset(self.seed)
        for variable, value in zip(self.stepper.variables(), self.first_values, strict=True):
            variable.assign(value)

    def run(self, trial: Trial, title: str, on_check: Callable[[Trial], None]) -> None:
        """Goes on from the stepper's state until the trial stalls or its epochs are over."""
        options, per_step = self.options, self.stepper.epochs_per_step
        every = max(round(1 / per_step / (options.checks_per_epoch or 1)), 10)
        last = math.ceil((options.epochs or 1) / per_step)
        self.table.strength.assign(trial.strength)
        step = int(self.stepper.step.numpy())
        ahead = self.feeder.prefetch(self.stream, step)
        with progress.stage(title) as advance, closing(ahead):
            while step < last and not trial.stalled(options.patience):
                # The last check takes in a remainder of less than half an interval.
                stop = step + every if step + 1.5 * every < last else last
                loss = self._take_steps(ahead, step, stop, advance)
                step = stop
                self.check(trial, loss)
                advance(0, f"epoch {step * per_step:.1f}, best validation loss {trial.loss:.4f}")
                on_check(trial)

    def _take_steps(
        self, batches: Iterator[list[Batch]], start: int, stop: int, advance: Callable[[int], None]
    ) -> float:
        """Gives their mean loss."""
        if self.blocks:
            self.blocks.begin()
        losses: list[float] = []
        unread = []
        for step in range(start + 1, stop + 1):
            unread.append(self.stepper(next(batches)))
            if self.blocks and ((step - start) % self.blocks.length == 0 or step == stop):
                self.blocks.merge()
            if len(unread) == _UNREAD_LOSSES or step == stop:
                losses += _finite(unread, start + len(losses) + 1)
                unread.clear()
            advance(1)
        return float(np.mean(losses))


def _finite(losses: list[tf.Tensor], first_step: int) -> list[float]:
    numbers = [float(loss) for loss in losses]
    for step, number in enumerate(numbers, first_step):
        if not math.isfinite(number):
            raise diverged(step)
    return numbers


def _counts(records: Records) -> np.ndarray:
    counts = np.zeros(records.schema.rows + 1, np.float32)
    for chunk in records.with_every_label().chunks("train"):
        np.add.at(counts, chunk.encoded.ids.ravel(), np.float32(1))
        np.add.at(counts, chunk.encoded.items, np.float32(1))
    return counts.clip(1)
