"""The train stage of a run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from clickforest.job import Auto
from clickforest.models.registry import parse_model
from clickforest.models.training import devices
from clickforest.models.training.checkpoint import Checkpoints
from clickforest.models.training.trainer import Trainer
from clickforest.models.training.warm import Earlier
from clickforest.pipeline import progress
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.stored import manifest

if TYPE_CHECKING:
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
def train(run: "Run", target: Path, fresh: bool) -> bool:
    """False if a warm start did not improve on the network in `target`, which then stays."""
    job, strategy = run.job, devices.strategy()
    if devices.agreed(strategy, float(run.writer and not fresh)) == 0:
        return True
    checkpoints = Checkpoints(
        run.folder / "checkpoints", run.network_key, job.train.checkpoint_seconds, run.writer
    )
    trainer = Trainer(run.records, job.seed, checkpoints)
    if job.train.tensorboard and run.writer:
        trainer.on_check = _tensorboard(run.folder / "tensorboard")
    if run.earlier:
        before = manifest.read(run.earlier, "network", verify=False)["members"]
        chosen = [parse_model(member["model"]["name"]) for member in before]
        chosen = chosen if isinstance(job.model, Auto) else [job.model]
        members = [
            trainer.train(model, job.train, number, Earlier(run.earlier, number, model))
            for number, model in enumerate(chosen)
        ]
    elif isinstance(job.model, Auto):
        from clickforest.selection.auto import choose

        members = choose(trainer, job)
    else:
        members = [trainer.train(job.model, job.train)]
    devices.agreed(strategy, 0)  # a slower worker may still be reading what the chief replaces
    if run.earlier and target.exists() and not any(member.improved for member in members):
        progress.say("Training did not improve on the earlier network, so nothing is published.")
        return False
    if run.writer:
        trainer.save(members, target, {"key": run.network_key})
    return True
