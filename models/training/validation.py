"""Checks on validation rows: they keep a trial's best weights, and say when it has stalled."""

import math
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from clickforest.models.manifest import Check
from clickforest.models.network import MAIN_TASK
from clickforest.models.predictor import Predictor
from clickforest.models.trained import set_weights
from clickforest.models.training import devices
from clickforest.models.training.defaults import VALID_ROWS
from clickforest.models.training.step import Stepper
from clickforest.models.training.variables import chunks, read_into, read_rows, write_rows
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import TASKS
from clickforest.pipeline.stored.records import Records, has_label
from clickforest.runtime.errors import UserError, quoted

_LEAST_GAIN = 1e-4  # of the loss; a smaller one is kept, but does not renew the patience


@dataclass
class Trial:
    """Training from the first weights to an early stop. Weights are the table, then the layers."""

    strength: float = 1.0
    images_damped: bool = False
    least_epochs: float = 0.0
    """No earlier check is kept, or ends the trial. Its last check always counts."""
    history: list[Check] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)
    average: list[np.ndarray] = field(default_factory=list)
    """Of the layers. The network's own table holds the table's."""

    @property
    def _eligible(self) -> list[Check]:
        late = [check for check in self.history if check.epoch >= self.least_epochs]
        return late or self.history[-1:]

    @property
    def kept(self) -> Check:
        """The check whose weights are `best`."""
        return min(self._eligible, key=lambda check: check.valid_loss)

    @property
    def loss(self) -> float:
        return self.kept.valid_loss if self.history else math.inf

    def stalled(self, patience: int) -> bool:
        losses = [check.valid_loss for check in self._eligible]
        return len(losses) > patience and (
            min(losses[-patience:]) > min(losses[:-patience]) * (1 - _LEAST_GAIN)
        )


class Validator:
    def __init__(self, stepper: Stepper, predict: Predictor, records: Records) -> None:
        self.stepper, self.predict = stepper, predict
        self.valid = valid = records.with_every_label().sample("valid", VALID_ROWS)
        self.by_label = []
        """For each label: the rows on which it is checked, as a mask and as examples."""
        for number, parent in enumerate(records.labels.parents):
            own = records.of_label(number, given_parent=True)
            mask = has_label(valid.label, number, parent)
            if not mask.any():
                raise UserError(f"no validation row can have the label {quoted(own.label.column)}")
            self.by_label.append((mask, own.with_caps(own.select(valid))))
        self.network, self.options, self.table = stepper.network, stepper.options, stepper.table

    def __call__(self, trial: Trial, train_loss: float | None = None) -> None:
        """Scores the running average of the weights, which is steadier and better than they are."""
        step, layers = int(self.stepper.step.numpy()), self.network.layer_weights
        keep = min(self.options.average, 1 - 1 / (len(trial.history) + 1) ** 0.5)
        self._average_table(step, keep)
        current = [weight.numpy() for weight in layers]
        trial.average = [
            old if old is new else keep * old + (1 - keep) * new
            for old, new in zip(trial.average or current, current, strict=True)
        ]
        set_weights(layers, trial.average)
        logits = self.predict(self.valid.encoded)
        set_weights(layers, current)
        if not np.isfinite(logits).all():
            raise diverged(step)
        mask, main = self.by_label[MAIN_TASK]
        auc = self.network.task.auc(main.label, logits[mask, MAIN_TASK], main.weight)
        loss = devices.agreed(self.stepper.strategy, self._valid_loss(logits))
        epoch = step * self.stepper.epochs_per_step
        trial.history.append(
            Check(step=step, epoch=epoch, train_loss=train_loss, valid_loss=loss, valid_auc=auc)
        )
        if trial.kept is trial.history[-1]:
            table = self.network.table
            best = trial.best[0] if trial.best else np.empty(table.shape, np.float32)
            trial.best = [read_into(best, table.value), *trial.average]

    def _valid_loss(self, logits: np.ndarray) -> float:
        """With several labels, their sum as training weighs them."""
        options, heads, losses = self.options, self.network.heads, []
        for number, (mask, (_, label, weight, _)) in enumerate(self.by_label):
            task, own = (
                TASKS[heads[number].task] if heads else self.network.task,
                logits[mask, number],
            )
            if not task.has_classes and options.loss == "power" and not options.calibrate:
                # The squared error would favour the first weights, which predict the mean.
                return metrics.mean(np.abs(own - label) ** options.power, weight)
            loss = task.validation_loss(own, label, weight, options.calibrate)
            losses.append(
                loss * mask.mean() * heads[number].weight / heads[number].scale ** 2
                if heads
                else loss
            )
        return sum(losses)

    def _average_table(self, step: int, keep: float) -> None:
        average = self.network.table.value
        for rows in chunks(self.table.rows):
            now = tf.concat(self.table.weights(rows, step), 1)
            mixed = keep * read_rows(average, rows) + (1 - keep) * now if keep else now
            # A weight that a penalty has set to zero stays exactly zero.
            mixed = tf.where(now == 0, 0.0, mixed)
            write_rows(average, rows, mixed)


def diverged(step: int) -> UserError:
    return UserError(
        f"the loss is no longer a number at step {step}, so nothing was exported; "
        "lower the optimizers' `rate` under `train`"
    )
