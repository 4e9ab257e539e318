"""Checks on validation rows: they keep an attempt's best weights, and say when it has stalled."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from clickforest.models.predictor import Predictor
from clickforest.models.trained import set_weights
from clickforest.models.training import devices
from clickforest.models.training.step import Stepper
from clickforest.models.training.table import chunks, read_into, scatter
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.measures import calibration, metrics
from clickforest.pipeline.stored.records import Examples

_LEAST_GAIN = 1e-4  # of the loss; a smaller one is kept, but does not renew the patience


@dataclass
class Attempt:
    """One pass from the first weights to an early stop. Weights are the table, then the layers."""

    strength: float = 1.0
    towers_held_back: bool = False
    keeps_last: bool = False
    """For a refit, whose validation rows are training rows: it neither stops early nor chooses."""
    history: list[dict[str, Any]] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)
    average: list[np.ndarray] = field(default_factory=list)
    """Of the layers. The network's own table holds the table's."""

    @property
    def loss(self) -> float:
        return min((check["valid_loss"] for check in self.history), default=math.inf)

    @property
    def epochs(self) -> float:
        """How long the kept weights were trained."""
        if self.keeps_last:
            return self.history[-1]["epoch"]
        return min(self.history, key=lambda check: check["valid_loss"])["epoch"]

    def stalled(self, patience: int) -> bool:
        if self.keeps_last:
            return False
        losses = [check["valid_loss"] for check in self.history]
        return len(losses) > patience and (
            min(losses[-patience:]) > min(losses[:-patience]) * (1 - _LEAST_GAIN)
        )


class Checker:
    def __init__(self, stepper: Stepper, predict: Predictor, valid: Examples) -> None:
        self.stepper, self.predict, self.valid = stepper, predict, valid
        self.network, self.options, self.table = stepper.network, stepper.options, stepper.table

    def __call__(self, attempt: Attempt, train_loss: float | None = None) -> None:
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
            raise diverged(step)
        label, weight, regression = self.valid.label, self.valid.weight, self.network.regression
        loss = devices.agreed(self.stepper.strategy, self._valid_loss(logits))
        if loss < attempt.loss or attempt.keeps_last:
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


def diverged(step: int) -> UserError:
    return UserError(
        f"the loss is no longer a number at step {step}, so nothing was exported; "
        "lower the optimizers' `rate` under `train`"
    )
