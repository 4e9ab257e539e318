"""`tune`: searches a model's settings on validation rows, with Optuna."""

import gc
import itertools
import math
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import optuna
import yaml
from optuna.trial import TrialState

from clickforest.job import Auto, Changes, Job, JobSource, frames, read_entries
from clickforest.models.manifest import Check
from clickforest.pipeline.stored.manifest import key_of
from clickforest.runtime import imports, progress, storage
from clickforest.runtime.errors import UserError
from clickforest.selection.space import SearchSpace
from clickforest.stages.keys import network_key
from clickforest.stages.run import Run, prepared

_RANDOM_TRIALS, _UNPRUNED_TRIALS, _UNPRUNED_CHECKS = 6, 3, 3


@dataclass(frozen=True)
class Tuning:
    job_file: Path
    changes: dict[str, object]
    """What the best trial changed, as `changes` takes it; empty if none beat the job as it is."""
    loss: float
    first_loss: float
    """Of the job as it is."""
    trials: int
    """Those of earlier calls and the pruned ones included."""
    pruned: int


class _TimeIsUp(Exception):
    pass


class _Search:
    def __init__(self, run: Run) -> None:
        from clickforest.models.network import Network
        from clickforest.models.training import defaults
        from clickforest.models.training.trainer import Trainer

        job, records, schema = run.job, run.records, run.records.schema
        self.job, self.trainer = job, Trainer(records, job.seed)
        self.model = defaults.sized(job.model, schema)
        self.resolved = defaults.resolve(job.train, job.model, records.rows, schema, records.task)
        network = Network(schema, self.model)
        used = {"wide": network.weight_columns, "embeddings": network.width, "dense": True}
        self.sections = [section for section, size in used.items() if size]
        key = network_key(job, run.folder, records)
        self.key = key_of(key, self.resolved.model_dump(), self.space(1).ranges)
        """A study of other data, settings or ranges has another."""

    def space(self, strength: float) -> SearchSpace:
        return SearchSpace(self.model, self.resolved, strength, self.sections)

    def first_trial(self, study: optuna.Study) -> None:
        """The job as it is, to its end. The decay that it finds is the middle of that range."""
        record = self.trainer.train(self.job.model, self.job.train).record
        losses, space = [c.valid_loss for c in record.history], self.space(record.strength)
        trial = optuna.trial.create_trial(
            params=space.centre,
            distributions=space.ranges,
            value=min(losses),
            intermediate_values=dict(enumerate(losses)),
            user_attrs={"strength": record.strength, "changes": {}},
        )
        study.add_trial(trial)
        progress.say(f"Trial 1, the job as it is: validation loss {min(losses):.4f}")

    def next_trial(self, study: optuna.Study, deadline: float) -> None:
        space = self.space(study.trials[0].user_attrs["strength"])
        trial, checks = study.ask(space.ranges), itertools.count()
        changes = space.changes(trial.params)
        trial.set_user_attr("changes", changes)
        job = Job.model_validate(read_entries(self.job, changes))

        def on_check(name: str, check: Check) -> None:
            if time.monotonic() > deadline:
                raise _TimeIsUp
            if name.rsplit("-", 2)[0] == job.model.name:  # and not one that pretrains it
                trial.report(check.valid_loss, next(checks))
                if trial.should_prune():
                    raise optuna.TrialPruned

        self.trainer.on_check = on_check
        try:
            history = self.trainer.train(job.model, job.train).record.history
            loss = min(check.valid_loss for check in history)
            study.tell(trial, loss)
            outcome = f"validation loss {loss:.4f}"
        except _TimeIsUp:
            study.tell(trial, state=TrialState.FAIL)
            outcome = "stopped, as the time is up"
        except (optuna.TrialPruned, UserError) as stop:  # the second, if it diverged
            study.tell(trial, state=TrialState.PRUNED)
            outcome = f"pruned: {stop}" if str(stop) else "pruned"
        progress.say(f"Trial {trial.number + 1}: {outcome}; the best is {study.best_value:.4f}")


@contextmanager
def _study(path: Path, seed: int) -> Iterator[optuna.Study]:
    path.parent.mkdir(exist_ok=True)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # A URL could not hold every path.
    connection = sqlite3.connect(path)
    try:
        study = optuna.create_study(
            storage=optuna.storages.RDBStorage("sqlite://", {"creator": lambda: connection}),
            study_name="clickforest",
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_CHECKS),
            load_if_exists=True,
        )
        # With the same seed, a resumed search would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(study.trials)) % 2**32
        )
        for killed in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(killed.number, state=TrialState.FAIL)
        yield study
    finally:
        connection.close()
        optuna.logging.set_verbosity(verbosity)


def _write(job: Job, changes: dict[str, object], folder: Path) -> Path:
    """Under a name that is free, since an earlier result may have become the user's job file."""
    tuned = Job.model_validate(read_entries(job, changes))
    entries = tuned.model_dump(mode="json", exclude_unset=True)
    entries["model"] = entries.get("model") or job.model.name
    for feature in entries["features"].values():
        feature.pop("name", None)
    text = yaml.safe_dump(entries, sort_keys=False, default_flow_style=None, allow_unicode=True)
    for number in itertools.count(1):
        path = folder / (f"tuned-{number}.yaml" if number > 1 else "tuned.yaml")
        if not path.exists():
            with storage.create(str(path)) as file:
                file.write(text.encode())
        if path.read_bytes() == text.encode():
            break
    return path


def tune(
    job: JobSource,
    out: str | os.PathLike[str],
    minutes: float = 10,
    trials: int | None = None,
    changes: Changes = (),
) -> Tuning:
    """Tries settings until `minutes` are over or the study has `trials`, and writes the best job.

    The study is kept in `out`, and another call with the same data and job goes on with it.
    """
    if not minutes > 0 or (trials is not None and trials < 1):
        raise UserError("`minutes` must be above 0, and `trials` at least 1")
    if "TF_CONFIG" in os.environ:
        raise UserError("tune runs on one machine; unset TF_CONFIG")
    checked, _ = frames.split_off(job, changes, storage.local(out, "the folder of `tune`"))
    if isinstance(checked.model, Auto):
        raise UserError("tune takes one model, not `auto`; name it, as in --set model=deepfm")
    if checked.train.warm_start:
        raise UserError("tune trains from the start; remove train.warm_start")
    with prepared(job, out, changes) as run:
        deadline = time.monotonic() + 60 * minutes
        imports.tensorflow()
        search = _Search(run)
        with _study(run.folder / "studies" / f"{search.key}.db", run.job.seed) as study:

            def ended() -> list[optuna.trial.FrozenTrial]:
                return study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])

            if ended():
                progress.say(f"Resuming after trial {len(study.trials)}")
            else:
                search.first_trial(study)
            while time.monotonic() < deadline and len(ended()) < (trials or math.inf):
                search.next_trial(study, deadline)
                gc.collect()  # a network's variables sit in reference cycles
            best = study.best_trial.user_attrs["changes"]
            pruned = sum(trial.state == TrialState.PRUNED for trial in ended())
            path, first = _write(run.job, best, run.folder), ended()[0].values[0]
            return Tuning(path, best, study.best_value, first, len(ended()), pruned)
