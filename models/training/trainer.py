"""Trains one network on records, searching for the strength of the decay."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from clickforest.models.gallery import Gallery
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import models, parse_model
from clickforest.models.trained import set_weights
from clickforest.models.training import defaults, devices
from clickforest.models.training.checkpoint import Checkpoints, state_of
from clickforest.models.training.checks import Attempt
from clickforest.models.training.loop import Loop
from clickforest.models.training.neutral import StartingRows, neutralize
from clickforest.models.training.warm import Earlier
from clickforest.pipeline.stored.records import Records

SEARCH_FACTOR, SEARCH_ATTEMPTS = 4.0, 4
_WARM_STRENGTHS = (1 / SEARCH_FACTOR, SEARCH_FACTOR)
"""A stronger decay forgets the earlier nights, and a weaker one never forgets their noise."""
_REMEMBERED_DAYS = 3
_WARM_EPOCHS = 0.95
"""A warm start sees about all of its rows: a small valid split would often drop the day by luck."""
_CLEAR_GAIN = 5e-4  # of the loss: below this, going further would only chase noise


@dataclass
class Member:
    """One trained network."""

    facts: dict[str, Any]
    weights: list[np.ndarray]
    state: list[np.ndarray]
    valid_logits: np.ndarray
    """On `records.validation(defaults.VALID_ROWS)`, before calibration."""


class Start(NamedTuple):
    """Where a network's first weights come from, if they are not random."""

    earlier: Earlier | None
    pretrained: Member | None


@dataclass
class Trainer:
    records: Records
    seed: int = 0
    checkpoints: Checkpoints | None = None
    on_check: Callable[[str, dict[str, Any]], None] = lambda name, check: None
    """Gets the attempt's name and each line of its history. It may raise, to stop training."""
    strategy: Any = field(default_factory=devices.strategy)
    gallery: Gallery | None = None

    def train(
        self,
        model: ModelOptions,
        given: TrainOptions,
        number: int = 0,
        earlier: Earlier | None = None,
        strength: float | None = None,
    ) -> Member:
        """`number` is the network's place in an ensemble, and changes its seed. A known `strength`
        of the decay saves the search."""
        began = time.monotonic()
        model = earlier.model if earlier else defaults.sized(model, self.records.schema)
        if earlier:  # slots hold gradients of a batch's mean, so they suit one batch size
            given = given.model_copy(update={"batch_size": earlier.facts["train"]["batch_size"]})
            strength = float(np.clip(earlier.facts["strength"], *_WARM_STRENGTHS))
        options = defaults.settle(
            given,
            model,
            self.records.rows,
            self.records.schema,
            self.records.regression,
            self.strategy.num_replicas_in_sync,
            devices.bfloat16(),
        )
        pretrained = None
        pretraining_model = models()[model.name].pretrain
        if pretraining_model and not earlier:
            shared = model.model_dump(include={"width", "init"})
            pretrained = self.train(
                parse_model({"name": pretraining_model, **shared}), given, number
            )
        start = Start(earlier, pretrained)
        loop = self._loop(model, options, number, start)
        search = options.search and strength is None and loop.decays
        first_strength = (strength or 1) * self._share_of_memory(start)
        tried: dict[float, float] = {}
        best, state = Attempt(), []
        while (factor := _next_strength(tried)) is not None and (search or not tried):
            undecided = search and loop.network.towers and not tried
            for held in (False, True) if undecided else (best.towers_held_back,):
                attempt = Attempt(factor * first_strength, held, _WARM_EPOCHS if earlier else 0)
                name = f"{model.name}-{number}-{len(tried)}{'held' * held}"
                self._attempt(name, loop, attempt, start)
                tried[factor] = min(attempt.loss, tried.get(factor, np.inf))
                if attempt.loss < best.loss:
                    best, state = attempt, state_of(loop)
        member = self._member(loop, best, state, start)
        member.facts["number"] = number
        member.facts["search"] = list(tried.items())
        member.facts["seconds"] = time.monotonic() - began
        return member

    def refit(self, chosen: Mapping[str, Any], earlier: Earlier | None = None) -> Member:
        """Trains as the member with the facts `chosen` was trained, for as many epochs as it kept,
        and for one at least. No validation row decides anything."""
        began = time.monotonic()
        model, number = parse_model(chosen["model"]), chosen["number"]
        options = TrainOptions.model_validate(
            {**chosen["train"], "epochs": max(chosen["epochs"], 1)}
        )
        pretrained = self.refit(chosen["pretraining"]) if chosen["pretraining"] else None
        start = Start(earlier, pretrained)
        loop = self._loop(model, options, number, start)
        strength = chosen["strength"] * self._share_of_memory(start)
        attempt = Attempt(strength, chosen["towers_held_back"], least_epochs=np.inf)
        self._attempt(f"{model.name}-{number}-refit", loop, attempt, start)
        member = self._member(loop, attempt, state_of(loop), start)
        member.facts["seconds"] = chosen["seconds"] + time.monotonic() - began
        return member

    def _loop(self, model: ModelOptions, options: TrainOptions, number: int, start: Start) -> Loop:
        output = start.earlier.facts["output"] if start.earlier else None
        seed = self.seed + 1000 * number
        loop = Loop(self.records, model, options, seed, self.strategy, self.gallery, output)
        self.gallery = loop.gallery
        return loop

    def _memory(self, start: Start) -> int:
        """How many rows the network stands for: its largest log, or a few days of new rows."""
        rows = self.records.rows["train"]
        if start.earlier is None:
            return rows
        earlier, new = start.earlier.facts["memory"], rows * self.records.facts.get("new_share", 1)
        return max(rows, earlier, round(min(earlier + new, rows + _REMEMBERED_DAYS * new)))

    def _share_of_memory(self, start: Start) -> float:
        """Scales the decay: a small day's log must not wipe out what a larger one taught."""
        return self.records.rows["train"] / self._memory(start)

    def _member(
        self, loop: Loop, attempt: Attempt, state: list[np.ndarray], start: Start
    ) -> Member:
        network = loop.network
        touched = state[0][:-1, -1] > 0  # the last column is the step that last wrote a row
        starting_rows = _starting_rows(loop, attempt, start)
        neutralize(attempt.best[0], touched, self.records, loop.options.forget, starting_rows)
        set_weights([network.table, *network.layer_weights], attempt.best)
        facts = {
            "model": network.options.model_dump(mode="json"),
            "train": loop.options.model_dump(mode="json"),
            "output": [network.regression, network.shift, network.scale],
            "strength": attempt.strength / self._share_of_memory(start),
            "memory": self._memory(start),
            "epochs": attempt.kept["epoch"],
            "towers_held_back": attempt.towers_held_back,
            "pretraining": start.pretrained.facts if start.pretrained else None,
            "history": attempt.history,
            "parameters": sum(weight.size for weight in attempt.best),
        }
        return Member(facts, attempt.best, state, loop.predict(loop.valid.encoded))

    def _attempt(self, name: str, loop: Loop, attempt: Attempt, start: Start) -> None:
        if not (self.checkpoints and self.checkpoints.restore(name, loop, attempt)):
            loop.reset()
            for tower in loop.network.towers if attempt.towers_held_back else ():
                tower.hold_back()
            if start.earlier:
                start.earlier.carry_over(loop)
                loop.check(attempt)
            if start.pretrained:
                loop.table.start_from(start.pretrained.weights[0])

        def on_check(attempt: Attempt) -> None:
            if self.checkpoints:
                self.checkpoints.save_if_due(name, loop, attempt)
            self.on_check(name, attempt.history[-1])

        loop.run(attempt, f"Training {loop.network.name}", on_check)


def _starting_rows(loop: Loop, attempt: Attempt, start: Start) -> StartingRows | None:
    """A warm start's first table, after the decay of the kept epochs."""
    if start.earlier is None:
        return None
    table = start.earlier.table_for(loop.records.schema)
    factors = [
        float(rule.decayed(1.0, attempt.kept["epoch"] * attempt.strength))
        for rule in loop.table.rules
    ]
    by_column = np.repeat(factors, loop.table.widths).astype(np.float32)
    return lambda rows: table[rows] * by_column


def _next_strength(tried: Mapping[float, float]) -> float | None:
    """From 1, go on in the direction in which the validation loss falls."""
    if len(tried) < 2:
        return 1 / SEARCH_FACTOR if tried else 1.0
    best, second = sorted(tried, key=tried.__getitem__)[:2]
    if len(tried) == SEARCH_ATTEMPTS or tried[best] > tried[second] * (1 - _CLEAR_GAIN):
        return None
    return next((s for s in (best * SEARCH_FACTOR, best / SEARCH_FACTOR) if s not in tried), None)
