"""The train stage of a run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from clickforest.job import Auto
from clickforest.models.registry import parse_model
from clickforest.models.training import devices, saving
from clickforest.models.training.checkpoint import Checkpoints
from clickforest.models.training.trainer import Member, Trainer
from clickforest.models.training.warm import Earlier
from clickforest.pipeline import progress
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.stored import manifest
from clickforest.selection.auto import choose
from clickforest.stages import keys
from clickforest.stages.run import Run


def _tensorboard(folder: Path) -> Callable[[str, dict[str, Any]], None]:
    try:
        from tensorboard.summary import scalar
    except ImportError:
        raise UserError("train.tensorboard needs the `tensorboard` extra of clickforest") from None

    def log(attempt: str, check: dict[str, Any]) -> None:
        writer = tf.summary.create_file_writer(str(folder / attempt))
        with writer.as_default(check["step"]):
            for name in ("train_loss", "valid_loss", "valid_auc"):
                if check[name] is not None:
                    scalar(name, check[name])
        writer.close()

    return log


@devices.failures()
def train(run: Run, start: Path | None, key: str, target: Path, measured: Path, due: bool) -> None:
    """Writes the network to `target`. If it is a refit, the one before it goes to `measured`."""
    job, records, strategy = run.job, run.records, devices.strategy()
    if devices.agreed(strategy, float(run.writer and due)) == 0:
        return
    seconds = job.train.checkpoint_seconds
    checkpoints = Checkpoints(run.folder / "checkpoints", key, seconds, run.writer)
    trainer = Trainer(records, job.seed, checkpoints)
    if job.train.tensorboard and run.writer:
        trainer.on_check = _tensorboard(run.folder / "tensorboard")
    earlier = _earlier_networks(run, start) if start else []
    if earlier:
        members = [trainer.train(e.model, job.train, e.number, e) for e in earlier]
    elif isinstance(job.model, Auto):
        members = choose(trainer, job)
    else:
        members = [trainer.train(job.model, job.train)]
    calibration = saving.calibration_of(members, records)
    facts = {"key": key, "records": keys.records_key(records)}
    if records.refit:
        if run.writer:
            saving.save(members, calibration, records, measured, facts)
        records, chosen = records.refit, [member.facts for member in members]
        del members  # their weights are large
        members = _refit(replace(trainer, records=records, gallery=None), chosen, earlier)
        calibration = saving.calibration_of(members, records, calibration.slope)
    devices.agreed(strategy, 0)  # a slower worker may still be reading what the chief replaces
    if run.writer:
        saving.save(members, calibration, records, target, facts)


def _earlier_networks(run: Run, start: Path) -> list[Earlier]:
    if not isinstance(run.job.model, Auto):
        return [Earlier(start, 0, run.job.model)]
    members = manifest.read(start, "network", verify=False)["members"]
    names = [member["model"]["name"] for member in members]
    return [Earlier(start, number, parse_model(name)) for number, name in enumerate(names)]


def _refit(trainer: Trainer, chosen: list[dict[str, Any]], earlier: list[Earlier]) -> list[Member]:
    progress.say(f"Training again, on all {trainer.records.rows['train']:,} rows")
    starts: list[Earlier | None] = [*earlier] or [None] * len(chosen)
    return [trainer.refit(facts, start) for facts, start in zip(chosen, starts, strict=True)]
