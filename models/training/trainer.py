"""Trains a job's networks, searching for the strength of the decay, and stores them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.models.gallery import Gallery
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import models, parse_model
from clickforest.models.trained import save_arrays, set_weights
from clickforest.models.training import defaults, devices
from clickforest.models.training.checkpoint import Checkpoints, state_of
from clickforest.models.training.checks import Attempt
from clickforest.models.training.loop import Loop
from clickforest.models.training.warm import Earlier
from clickforest.pipeline.measures.calibration import Calibration
from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records

SEARCH_FACTOR, SEARCH_ATTEMPTS = 4.0, 4
_CLEAR_GAIN = 5e-4  # of the loss: below this, going further would only chase noise


@dataclass
class Member:
    """One trained network."""

    facts: dict[str, Any]
    weights: list[np.ndarray]
    state: list[np.ndarray]
    valid_logits: np.ndarray
    """On `records.sample("valid", defaults.VALID_ROWS)`, before calibration."""

    @property
    def improved(self) -> bool:
        """False if a warm start never did better than the weights that it began with."""
        return min(self.facts["history"], key=lambda check: check["valid_loss"])["step"] > 0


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
        began, rows = time.monotonic(), self.records.rows["train"]
        model = earlier.model if earlier else defaults.sized(model, self.records.schema)
        if earlier:  # slots hold gradients of a batch's mean, so they suit one batch size
            given = given.model_copy(update={"batch_size": earlier.facts["train"]["batch_size"]})
            strength = earlier.facts["strength"]
        regression = self.records.label.task == "regression"
        replicas = self.strategy.num_replicas_in_sync
        sizes = self.records.rows, self.records.schema
        options = defaults.settle(given, model, *sizes, regression, replicas, devices.bfloat16())
        first = None
        if (name := models()[model.name].pretrain) and not earlier:
            shared = model.model_dump(include={"width", "init"})
            first = self.train(parse_model({"name": name, **shared}), given, number).weights[0]
        output = earlier.facts["output"] if earlier else None
        loop = Loop(
            self.records,
            model,
            options,
            self.seed + 1000 * number,
            self.strategy,
            self.gallery,
            output,
        )
        self.gallery = loop.gallery
        search = options.search and strength is None and loop.decays
        # A small day's log must not wipe out what a larger one taught.
        memory = max(rows, earlier.facts["memory"]) if earlier else rows
        tried: dict[float, float] = {}
        best, state = Attempt(), []
        while (factor := _next_strength(tried)) is not None and (search or not tried):
            undecided = search and loop.network.towers and not tried
            for held in (False, True) if undecided else (best.towers_held_back,):
                attempt = Attempt(factor * (strength or 1) * rows / memory, held)
                name = f"{model.name}-{number}-{len(tried)}{'held' * held}"
                self._attempt(name, loop, attempt, first, earlier)
                tried[factor] = min(attempt.loss, tried.get(factor, np.inf))
                if attempt.loss < best.loss:
                    best, state = attempt, state_of(loop)
        network = loop.network
        set_weights([network.table, *network.layer_weights], best.best)
        facts = {
            "model": model.model_dump(mode="json"),
            "train": options.model_dump(mode="json"),
            "output": [regression, network.shift, network.scale],
            "strength": best.strength * memory / rows,
            "memory": memory,
            "search": list(tried.items()),
            "history": best.history,
            "parameters": sum(weight.size for weight in best.best),
            "seconds": time.monotonic() - began,
        }
        return Member(facts, best.best, state, loop.predict(loop.valid.encoded))

    def _attempt(
        self,
        name: str,
        loop: Loop,
        attempt: Attempt,
        first: np.ndarray | None,
        earlier: Earlier | None,
    ) -> None:
        if not (self.checkpoints and self.checkpoints.restore(name, loop, attempt)):
            loop.reset()
            for tower in loop.network.towers if attempt.towers_held_back else ():
                tower.hold_back()
            if earlier:
                earlier.carry_over(loop)
                loop.check(attempt)
            if first is not None:
                loop.table.start_from(first)

        def on_check(attempt: Attempt) -> None:
            if self.checkpoints:
                self.checkpoints.save_if_due(name, loop, attempt)
            self.on_check(name, attempt.history[-1])

        loop.run(attempt, f"Training {loop.network.name}", on_check)

    def calibration(self, members: Sequence[Member]) -> Calibration:
        if not members[0].facts["train"]["calibrate"]:
            return Calibration()
        valid = self.records.sample("valid", defaults.VALID_ROWS)
        logits = np.mean([member.valid_logits for member in members], axis=0)
        return Calibration.fit(
            logits, valid.label, valid.weight, self.records.label.task == "regression"
        )

    def save(self, members: Sequence[Member], target: Path, facts: Mapping[str, Any]) -> None:
        """The folder that `Trained.load` opens."""
        with manifest.publishing(target) as draft:
            self.records.schema.save(draft / "schema")
            for number, member in enumerate(members):
                save_arrays(draft / f"weights-{number}.npz", member.weights)
                save_arrays(draft / f"state-{number}.npz", member.state)
            described = {
                "members": [member.facts for member in members],
                "label": self.records.facts["label"],
                "calibration": self.calibration(members),
            }
            manifest.write(draft, "network", {**facts, **described})


def _next_strength(tried: Mapping[float, float]) -> float | None:
    """From 1, go on in the direction in which the validation loss falls."""
    if len(tried) < 2:
        return 1 / SEARCH_FACTOR if tried else 1.0
    best, second = sorted(tried, key=tried.__getitem__)[:2]
    if len(tried) == SEARCH_ATTEMPTS or tried[best] > tried[second] * (1 - _CLEAR_GAIN):
        return None
    return next((s for s in (best * SEARCH_FACTOR, best / SEARCH_FACTOR) if s not in tried), None)
