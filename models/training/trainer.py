"""Trains one network on records, searching for the strength of the decay."""

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from clickforest.models.image_cache import ImageCache
from clickforest.models.manifest import Check, OutputScale, TrainingRecord
from clickforest.models.network import MAIN_TASK
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import models, parse_model
from clickforest.models.trained import set_weights
from clickforest.models.training import defaults, devices, new_ids
from clickforest.models.training.checkpoint import Checkpoints, state_of
from clickforest.models.training.loop import Loop
from clickforest.models.training.untrained_rows import StartingRows, neutralize
from clickforest.models.training.validation import Trial
from clickforest.models.training.warm_start import WarmStart
from clickforest.pipeline.stored.records import Records

SEARCH_FACTOR, SEARCH_TRIALS = 4.0, 4
_WARM_STRENGTHS = (1 / SEARCH_FACTOR, SEARCH_FACTOR)
"""A stronger decay forgets the earlier nights, and a weaker one never forgets their noise."""
_REMEMBERED_DAYS = 3
_WARM_EPOCHS = 0.95
"""A warm start sees about all of its rows: a small valid split would often drop the day by luck."""
_LARGE_TABLE = 1_000_000  # rows
_CLEAR_GAIN = 5e-4  # of the loss: below this, going further would only chase noise


@dataclass
class Member:
    """One trained network."""

    record: TrainingRecord
    weights: list[np.ndarray]
    state: list[np.ndarray]
    valid_logits: np.ndarray
    """[rows]: the main task's on `records.validation(defaults.VALID_ROWS)`, before calibration."""


class Start(NamedTuple):
    """Where a network's first weights come from, if they are not random."""

    warm_start: WarmStart | None
    pretrained: Member | None


@dataclass
class Trainer:
    records: Records
    seed: int = 0
    checkpoints: Checkpoints | None = None
    on_check: Callable[[str, Check], None] = lambda name, check: None
    """Gets the trial's name and each line of its history. It may raise, to stop training."""
    strategy: tf.distribute.Strategy = field(default_factory=devices.strategy)
    image_cache: ImageCache | None = None
    announced: bool = False
    """Whether it has said which devices train."""

    def train(
        self,
        model: ModelOptions,
        given: TrainOptions,
        number: int = 0,
        warm_start: WarmStart | None = None,
        strength: float | None = None,
    ) -> Member:
        """`number` is the network's place in an ensemble, and changes its seed. A known `strength`
        of the decay saves the search."""
        began = time.monotonic()
        model = warm_start.model if warm_start else defaults.sized(model, self.records.schema)
        if warm_start:  # slots hold gradients of a batch's mean, so they suit one batch size
            given = given.model_copy(update={"batch_size": warm_start.record.train.batch_size})
            strength = float(np.clip(warm_start.record.strength, *_WARM_STRENGTHS))
        rows, schema, task = self.records.rows, self.records.schema, self.records.task
        replicas = self.strategy.num_replicas_in_sync
        options = defaults.resolve(given, model, rows, schema, task, replicas, devices.bfloat16())
        if options.hide is None:
            options = options.model_copy(update={"hide": new_ids.shares(self.records)})
        pretrained = None
        pretraining = models()[model.name].pretrain
        if pretraining and not warm_start:
            shared = model.model_dump(include={"width", "init"})
            pretrained = self.train(parse_model({"name": pretraining, **shared}), given, number)
        start = Start(warm_start, pretrained)
        loop = self._loop(model, options, number, start)
        member = self._search(f"{model.name}-{number}", loop, start, strength)
        del loop
        self._free_devices()
        member.record.number = number
        member.record.seconds = time.monotonic() - began
        return member

    def _search(self, name: str, loop: Loop, start: Start, strength: float | None) -> Member:
        """The best of a few trials, or the only one if there is nothing to search for."""
        searching = loop.options.search and strength is None and loop.decays
        first_strength = (strength or 1) * self._share_of_memory(start)
        least_epochs = _WARM_EPOCHS if start.warm_start else 0
        losses: dict[float, float] = {}
        best, state = Trial(), []
        factor: float | None = 1.0
        while factor is not None:
            # The first strength also decides whether the image encoders are damped.
            try_both = searching and loop.network.image_encoders and not losses
            for damped in (False, True) if try_both else (best.images_damped,):
                trial = Trial(factor * first_strength, damped, least_epochs)
                suffix = "held" if damped else ""  # as stored checkpoints are named
                self._run_trial(f"{name}-{len(losses)}{suffix}", loop, trial, start)
                losses[factor] = min(trial.loss, losses.get(factor, np.inf))
                if trial.loss < best.loss:
                    best, state = trial, state_of(loop)
            factor = _next_strength(losses) if searching else None
        member = self._member(loop, best, state, start)
        member.record.search = list(losses.items())
        return member

    def refit(self, chosen: TrainingRecord, warm_start: WarmStart | None = None) -> Member:
        """Trains as the member with the record `chosen` was trained, for as many epochs as it kept,
        and for one at least. No validation row decides anything."""
        began = time.monotonic()
        model, number = parse_model(chosen.model), chosen.number
        options = chosen.train.model_copy(update={"epochs": max(chosen.epochs, 1.0)})
        pretrained = self.refit(chosen.pretraining) if chosen.pretraining else None
        start = Start(warm_start, pretrained)
        loop = self._loop(model, options, number, start)
        strength = chosen.strength * self._share_of_memory(start)
        trial = Trial(strength, chosen.images_damped, least_epochs=np.inf)
        self._run_trial(f"{model.name}-{number}-refit", loop, trial, start)
        member = self._member(loop, trial, state_of(loop), start)
        del loop
        self._free_devices()
        member.record.seconds = chosen.seconds + time.monotonic() - began
        return member

    def _loop(self, model: ModelOptions, options: TrainOptions, number: int, start: Start) -> Loop:
        if not self.announced:
            devices.announce(self.strategy)
            self.announced = True
        output = start.warm_start.record.output if start.warm_start else None
        stored = start.warm_start.stored_layers(self.records) if start.warm_start else None
        heads = start.warm_start.heads_for(self.records) if start.warm_start else []
        seed, cache = self.seed + 1000 * number, self.image_cache
        loop = Loop(self.records, model, options, seed, self.strategy, cache, output, stored, heads)
        self.image_cache = loop.image_cache
        return loop

    def _free_devices(self) -> None:
        """A loop's traced functions form cycles, which would keep its tables beside the next."""
        if self.records.schema.rows > _LARGE_TABLE:
            gc.collect()

    def _memory(self, start: Start) -> int:
        """How many rows the network has learned: its largest log, plus a few days' new rows."""
        rows = self.records.rows["train"]
        if start.warm_start is None:
            return rows
        earlier = start.warm_start.record.memory
        new = rows * self.records.manifest.new_share
        grown = min(earlier + new, rows + _REMEMBERED_DAYS * new)
        return max(rows, earlier, round(grown))

    def _share_of_memory(self, start: Start) -> float:
        """Scales the decay: a small day's log must not wipe out what a larger one taught."""
        return self.records.rows["train"] / self._memory(start)

    def _member(self, loop: Loop, trial: Trial, state: list[np.ndarray], start: Start) -> Member:
        network = loop.network
        touched = state[0][:-1, -1] > 0  # the last column is the step that last wrote a row
        starting_rows = _starting_rows(loop, trial, start)
        neutralize(trial.best[0], touched, self.records, loop.options.forget, starting_rows)
        set_weights([network.table, *network.layer_weights], trial.best)
        record = TrainingRecord(
            model=network.options.model_dump(mode="json"),
            train=loop.options,
            output=OutputScale(network.shift, network.scale),
            heads=list(network.heads),
            strength=trial.strength / self._share_of_memory(start),
            memory=self._memory(start),
            epochs=trial.kept.epoch,
            images_damped=trial.images_damped,
            towers=network.towers,
            pretraining=start.pretrained.record if start.pretrained else None,
            history=trial.history,
            parameters=sum(weight.size for weight in trial.best),
        )
        valid_logits = loop.predict(loop.valid.encoded)[:, MAIN_TASK]
        return Member(record, trial.best, state, valid_logits)

    def _run_trial(self, name: str, loop: Loop, trial: Trial, start: Start) -> None:
        resumed = self.checkpoints and self.checkpoints.restore(name, loop, trial)
        if not resumed:
            loop.reset()
            for encoder in loop.network.image_encoders if trial.images_damped else ():
                encoder.damp()
            if start.warm_start:
                start.warm_start.carry_over(loop)
                loop.check(trial)
            if start.pretrained:
                loop.table.start_from(start.pretrained.weights[0])

        def on_check(trial: Trial) -> None:
            if self.checkpoints:
                self.checkpoints.save_if_due(name, loop, trial)
            self.on_check(name, trial.history[-1])

        loop.run(trial, f"Training {loop.network.name}", on_check)


def _starting_rows(loop: Loop, trial: Trial, start: Start) -> StartingRows | None:
    """A warm start's first table, after the decay of the kept epochs."""
    if start.warm_start is None:
        return None
    table = start.warm_start.table_for(loop.records.schema)
    factors = [
        float(optimizer.decayed(1.0, trial.kept.epoch * trial.strength))
        for optimizer in loop.table.optimizers
    ]
    by_column = np.repeat(factors, loop.table.widths).astype(np.float32)
    return lambda rows: table[rows] * by_column


def _next_strength(tried: Mapping[float, float]) -> float | None:
    """After 1, go on in the direction in which the validation loss falls."""
    if len(tried) < 2:
        return 1 / SEARCH_FACTOR
    best, second = sorted(tried, key=tried.__getitem__)[:2]
    if len(tried) == SEARCH_TRIALS or tried[best] > tried[second] * (1 - _CLEAR_GAIN):
        return None
    return next((s for s in (best * SEARCH_FACTOR, best / SEARCH_FACTOR) if s not in tried), None)
