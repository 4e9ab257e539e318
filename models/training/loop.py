"""The training loop: steps, checks on validation rows, and the best weights kept."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import towers
from clickforest.models.gallery import Gallery
from clickforest.models.network import Network
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.predictor import Predictor
from clickforest.models.trained import set_weights
from clickforest.models.training import defaults, devices
from clickforest.models.training.bmuf import BlockUpdate
from clickforest.models.training.feeder import Feeder
from clickforest.models.training.step import Stepper
from clickforest.models.training.stream import Stream
from clickforest.models.training.table import chunks, read_into, scatter
from clickforest.pipeline import calibration, metrics, progress
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.records import Records

_LEAST_GAIN = 1e-4  # of the loss; a smaller one is kept, but does not renew the patience


@dataclass
class Attempt:
    """One pass from the first weights to an early stop. Weights are the table, then the layers."""

    strength: float = 1.0
    towers_held_back: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)
    average: list[np.ndarray] = field(default_factory=list)
    """Of the layers. The network's own table holds the table's."""

    @property
    def loss(self) -> float:
        return min((check["valid_loss"] for check in self.history), default=math.inf)

    def stalled(self, patience: int) -> bool:
        losses = [check["valid_loss"] for check in self.history]
        return len(losses) > patience and (
            min(losses[-patience:]) > min(losses[:-patience]) * (1 - _LEAST_GAIN)
        )


def _output(records: Records) -> tuple[bool, float, float]:
    """Whether it is a regression, and the shift and scale that start a network at the mean."""
    mean = records.facts["mean"]
    if records.label.task == "regression":
        return True, mean, records.facts["deviation"] or 1.0
    mean = float(np.clip(mean, 1e-6, 1 - 1e-6))
    return False, math.log(mean / (1 - mean)) - records.offset, 1.0


class Loop:
    def __init__(
        self,
        records: Records,
        model: ModelOptions,
        options: TrainOptions,
        seed: int,
        strategy: Any,
        gallery: Gallery | None = None,
        output: Sequence[Any] | None = None,
    ) -> None:
        self.records, self.options, self.seed, self.strategy = records, options, seed, strategy
        keras.utils.set_random_seed(seed)
        regression, shift, scale = output or _output(records)
        with devices.precision(bool(options.mixed_precision)):
            self.network = Network(records.schema, model, regression, shift, scale, strategy)
        with strategy.scope():
            self.stepper = Stepper(self.network, options, records.rows["train"], records.offset)
            self.blocks = BlockUpdate(self.stepper, options.bmuf) if options.bmuf else None
        self.table = self.stepper.table
        self.first_values = [variable.numpy() for variable in self.stepper.variables()]
        self.gallery = gallery or Gallery(records, self.network)
        self.predict = Predictor(self.network, self.gallery)
        self.valid = records.sample("valid", defaults.VALID_ROWS)
        if options.wide.l2_by_count or options.embeddings.l2_by_count:
            share = self.stepper.own_rows / self.stepper.batch_size
            self.table.counts = tf.constant(_counts(records) * share)
        worker = devices.worker(strategy)
        fields = zip(towers.of(records.schema), self.network.towers, strict=True)
        slot = next((field.slot for field, tower in fields if not tower.frozen), None)
        self.stream = Stream(records, self.stepper.batch_size, seed, options.forget, worker, slot)
        replicas = strategy.num_replicas_in_sync // worker[1]
        self.feeder = Feeder(self.network, self.gallery, replicas, records.facts["mean_weight"])
        if self.stepper.compiles:
            self.feeder.fix_shapes(self.stream.batches())

    @property
    def decays(self) -> bool:
        """Whether an attempt's strength changes anything."""
        parts = zip(self.table.rules, self.table.widths, strict=True)
        return any(rule.decays and width for rule, width in parts)

    def reset(self) -> None:
        self.table.reset(self.seed)
        for variable, value in zip(self.stepper.variables(), self.first_values, strict=True):
            variable.assign(value)

    def run(self, attempt: Attempt, title: str, on_check: Callable[[Attempt], None]) -> None:
        """Goes on from the stepper's state until the attempt stalls or its epochs are over."""
        options, per_step = self.options, self.stepper.epochs_per_step
        every = max(round(1 / per_step / (options.checks_per_epoch or 1)), 10)
        last = math.ceil((options.epochs or 1) / per_step)
        self.table.strength.assign(attempt.strength)
        step = int(self.stepper.step.numpy())
        batches = map(self.feeder, self.stream.batches(step))
        with progress.stage(title) as advance, ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, batches)  # made while the step before it runs
            while step < last and not attempt.stalled(options.patience):
                losses, stop = [], step + every if step + 1.5 * every < last else last
                if self.blocks:
                    self.blocks.begin()
                for step in range(step + 1, stop + 1):  # noqa: B020
                    batch, coming = coming.result(), reader.submit(next, batches)
                    losses.append(float(self.stepper(batch)))
                    if not math.isfinite(losses[-1]):
                        raise _diverged(step)
                    if self.blocks and (len(losses) % self.blocks.length == 0 or step == stop):
                        self.blocks.merge()
                    advance(1)
                self.check(attempt, float(np.mean(losses)))
                advance(0, f"epoch {step * per_step:.1f}, best validation loss {attempt.loss:.4f}")
                on_check(attempt)

    def check(self, attempt: Attempt, train_loss: float | None = None) -> None:
        """Scores the running average of the weights, which is steadier and better than they are."""
        step, layers = int(self.stepper.step.numpy()), self.network.layer_weights
        keep = min(self.options.average, 1 - 1 / (len(attempt.history) + 1) ** 0.5)
        self._average_table(step, keep)
        current = [weight.numpy() for weight in layers]
        attempt.average = [
            old if old is new else keep * old + (1 - keep) * new
            for old, new in zip(attempt.average or current, current, strict=True)
        ]
        set_weights(layers, attempt.average)
        logits = self.predict(self.valid.encoded)
        set_weights(layers, current)
        if not np.isfinite(logits).all():
            raise _diverged(step)
        label, weight, regression = self.valid.label, self.valid.weight, self.network.regression
        loss = devices.agreed(self.strategy, self._valid_loss(logits))
        if loss < attempt.loss:
            table = self.network.table
            best = attempt.best[0] if attempt.best else np.empty(table.shape, np.float32)
            attempt.best = [read_into(best, table.value), *attempt.average]
        attempt.history.append(
            {
                "step": step,
                "epoch": step * self.stepper.epochs_per_step,
                "train_loss": train_loss,
                "valid_loss": loss,
                "valid_auc": None if regression else metrics.auc(label, logits, weight),
            }
        )

    def _valid_loss(self, logits: np.ndarray) -> float:
        options, regression = self.options, self.network.regression
        label, weight = self.valid.label, self.valid.weight
        if regression and options.loss == "power" and not options.calibrate:
            # The squared error would favour the first weights, which predict the mean.
            return metrics.mean(np.abs(logits - label) ** options.power, weight)
        return calibration.validation_loss(logits, label, weight, regression, options.calibrate)

    def _average_table(self, step: int, keep: float) -> None:
        average = self.network.table.value
        for rows in chunks(self.table.rows):
            now = tf.concat(self.table.weights(rows, step), 1)
            index = tf.range(rows.start, rows.stop)
            mixed = keep * average.sparse_read(index) + (1 - keep) * now if keep else now
            # A weight that a penalty has set to zero stays exactly zero.
            mixed = tf.where(now == 0, 0.0, mixed)
            scatter(average, index, mixed)


def _diverged(step: int) -> UserError:
    return UserError(
        f"the loss is no longer a number at step {step}, so nothing was exported; "
        "lower the optimizers' `rate` under `train`"
    )


def _counts(records: Records) -> np.ndarray:
    counts = np.zeros(records.schema.rows + 1, np.float32)
    for chunk in records.chunks("train"):
        np.add.at(counts, chunk.encoded.ids.ravel(), np.float32(1))
        np.add.at(counts, chunk.encoded.items, np.float32(1))
    return counts.clip(1)
