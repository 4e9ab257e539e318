"""The train stage: trains or warm-starts a run's networks, calibrates, refits and saves them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from clickforest.job import Auto
from clickforest.models.manifest import Check, NetworkManifest, TrainingRecord
from clickforest.models.registry import parse_model
from clickforest.models.training import devices, saving
from clickforest.models.training.checkpoint import Checkpoints
from clickforest.models.training.trainer import Member, Trainer
from clickforest.models.training.warm_start import WarmStart
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError
from clickforest.stages import keys
from clickforest.stages.auto import choose
from clickforest.stages.label_outputs import fit_outputs
from clickforest.stages.run import Run


def _tensorboard(folder: Path) -> Callable[[str, Check], None]:
    try:
        from tensorboard.summary import scalar
    except ImportError:
        raise UserError("train.tensorboard needs the `tensorboard` extra of clickforest") from None

    def log(trial: str, check: Check) -> None:
        writer = tf.summary.create_file_writer(str(folder / trial))
        with writer.as_default(check.step):
            for name in ("train_loss", "valid_loss", "valid_auc"):
                if getattr(check, name) is not None:
                    scalar(name, getattr(check, name))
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
    before = NetworkManifest.read(start, verify=False).by_label if start else []
    slopes = [each.calibration.slope for each in before]
    outputs = fit_outputs(job, records, members, slopes) if run.writer else []
    records_key = keys.records_key(records)
    if records.refit:
        if run.writer:
            saving.save(members, outputs, records, measured, key, records_key)
        records, chosen = records.refit, [member.record for member in members]
        del members  # their weights are large
        members = _refit(replace(trainer, records=records, image_cache=None), chosen, earlier)
        outputs = fit_outputs(job, records, members, measured=outputs) if run.writer else []
    devices.agreed(strategy, 0)  # a slower worker may still be reading what the chief replaces
    if run.writer:
        saving.save(members, outputs, records, target, key, records_key)


def _earlier_networks(run: Run, start: Path) -> list[WarmStart]:
    if not isinstance(run.job.model, Auto):
        return [WarmStart(start, 0, run.job.model)]
    members = NetworkManifest.read(start, verify=False).members
    return [WarmStart(start, i, parse_model(member.name)) for i, member in enumerate(members)]


def _refit(
    trainer: Trainer, chosen: list[TrainingRecord], earlier: list[WarmStart]
) -> list[Member]:
    progress.say(f"Training again, on all {trainer.records.rows['train']:,} rows")
    starts: list[WarmStart | None] = [*earlier] or [None] * len(chosen)
    return [trainer.refit(record, start) for record, start in zip(chosen, starts, strict=True)]
