"""Checkpoints, from which a trial resumes as if it had never stopped."""

import time
from pathlib import Path

import numpy as np

from clickforest.models.manifest import CheckpointManifest
from clickforest.models.trained import load_arrays, set_weights
from clickforest.models.training import devices
from clickforest.models.training.loop import Loop
from clickforest.models.training.validation import Trial
from clickforest.models.training.variables import read_into
from clickforest.runtime import atomic, progress


def state_of(loop: Loop) -> list[np.ndarray]:
    """The table with its slots, then the stepper's other variables."""
    table = np.empty((loop.table.rows + 1, sum(loop.table.sizes)), np.float32)
    return [read_into(table, loop.table.state), *(v.numpy() for v in loop.stepper.variables())]


class Checkpoints:
    """One folder per trial. `key` stands for the data and settings, and others' are ignored."""

    def __init__(self, folder: Path, key: str, seconds: float, writer: bool = True) -> None:
        self.folder, self.key, self.seconds, self.writer = folder, key, seconds, writer
        self.saved = time.monotonic()

    def _key(self, loop: Loop, trial: Trial) -> str:
        """One job may try a model under several options, and the defaults may change."""
        unused = {"checkpoint_seconds", "counts", "tensorboard"}  # no step depends on these
        unused |= set() if loop.options.hide else {"hide"}
        options = loop.options.model_dump_json(exclude=unused)
        model = loop.network.options.model_dump_json()
        commits = [tower.commit for tower in loop.network.towers.values() if tower.commit]
        return " ".join([self.key, model, options, str(trial.strength), *commits])

    def save_if_due(self, name: str, loop: Loop, trial: Trial) -> None:
        if not self.writer or time.monotonic() - self.saved < self.seconds:
            return
        manifest = CheckpointManifest(key=self._key(loop, trial), history=trial.history)
        with atomic.publishing(self.folder / name) as draft:
            np.savez(draft / "state.npz", *state_of(loop))
            np.savez(draft / "average.npz", loop.network.table.numpy(), *trial.average)
            np.savez(draft / "best.npz", *trial.best)
            manifest.write(draft)
        self.saved = time.monotonic()

    def restore(self, name: str, loop: Loop, trial: Trial) -> bool:
        folder = self.folder / name
        manifest = CheckpointManifest.fresh(folder, self._key(loop, trial))
        if devices.agreed(loop.strategy, float(manifest is not None)) < 1 or manifest is None:
            return False
        state = load_arrays(folder / "state.npz")
        set_weights([loop.table.state, *loop.stepper.variables()], state)
        table, *trial.average = load_arrays(folder / "average.npz")
        loop.network.table.assign(table)
        trial.best, trial.history = load_arrays(folder / "best.npz"), manifest.history
        progress.say(f"Resuming from step {trial.history[-1].step:,}")
        return True
