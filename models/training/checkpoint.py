"""All that an attempt needs in order to go on as if it had never stopped."""

import time
from pathlib import Path

import numpy as np

from clickforest.models.trained import load_arrays, save_arrays, set_weights
from clickforest.models.training import devices
from clickforest.models.training.checks import Attempt
from clickforest.models.training.loop import Loop
from clickforest.models.training.table import read_into
from clickforest.pipeline import progress
from clickforest.pipeline.stored import manifest


def state_of(loop: Loop) -> list[np.ndarray]:
    """The table with its slots, then the stepper's other variables."""
    table = np.empty((loop.table.rows + 1, sum(loop.table.sizes)), np.float32)
    return [read_into(table, loop.table.state), *(v.numpy() for v in loop.stepper.variables())]


class Checkpoints:
    """One folder per attempt. `key` stands for the data and settings, and others' are ignored."""

    def __init__(self, folder: Path, key: str, seconds: float, writer: bool = True) -> None:
        self.folder, self.key, self.seconds, self.writer = folder, key, seconds, writer
        self.saved = time.monotonic()

    def _key(self, loop: Loop, attempt: Attempt) -> str:
        """One job may try a model under several options, and the defaults may change."""
        options = loop.options.model_dump_json(exclude={"checkpoint_seconds", "tensorboard"})
        return f"{self.key} {loop.network.options.model_dump_json()} {options} {attempt.strength}"

    def save_if_due(self, name: str, loop: Loop, attempt: Attempt) -> None:
        if not self.writer or time.monotonic() - self.saved < self.seconds:
            return
        facts = {"key": self._key(loop, attempt), "history": attempt.history}
        with manifest.publishing(self.folder / name) as draft:
            save_arrays(draft / "state.npz", state_of(loop))
            save_arrays(draft / "average.npz", [loop.network.table.numpy(), *attempt.average])
            save_arrays(draft / "best.npz", attempt.best)
            manifest.write(draft, "checkpoint", facts)
        self.saved = time.monotonic()

    def restore(self, name: str, loop: Loop, attempt: Attempt) -> bool:
        folder = self.folder / name
        facts = manifest.fresh(folder, "checkpoint", self._key(loop, attempt))
        if devices.agreed(loop.strategy, float(facts is not None)) < 1 or facts is None:
            return False
        set_weights(
            [loop.table.state, *loop.stepper.variables()], load_arrays(folder / "state.npz")
        )
        table, *attempt.average = load_arrays(folder / "average.npz")
        loop.network.table.assign(table)
        attempt.best, attempt.history = load_arrays(folder / "best.npz"), facts["history"]
        progress.say(f"Resuming from step {attempt.history[-1]['step']:,}")
        return True
