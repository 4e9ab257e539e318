"""`compare`: ranks models on validation rows, and tells which differences are noise."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from clickforest.job import Auto, Changes, Job, JobSource, frames, parse_choice
from clickforest.models.registry import check_features, promising, suited
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.measures.task import TASKS
from clickforest.pipeline.stored.records import Examples
from clickforest.repository.workspace import workspace_for
from clickforest.runtime import imports
from clickforest.runtime.errors import UserError
from clickforest.runtime.settings import Settings
from clickforest.selection import boosted, bootstrap
from clickforest.selection.candidates import Candidate, constant, train_networks
from clickforest.stages.run import prepared

_BASELINES = ("constant", *boosted.LIBRARIES)
Verdict = Literal["best", "noise", "worse"]


@dataclass(frozen=True)
class Result:
    model: str
    loss: float
    """Log loss, or in regression the mean squared error."""
    auc: float | None
    relative_auc: float | None
    """(AUC - 0.5) / (the baseline's AUC - 0.5) - 1."""
    loss_gap: bootstrap.Interval | None
    """The 95% interval of this model's loss minus the best one's."""
    auc_gap: bootstrap.Interval | None
    verdict: Verdict
    parameters: int
    """For boosted trees, their splits and leaves."""
    training_seconds: float
    latency_us: float | None
    """Of the bare model, on one row that is already encoded."""
    within_groups: Metrics
    """GAUC, NDCG and MRR, where the job has a `group`."""


@dataclass(frozen=True)
class Comparison:
    standings: list[Result]
    """The lowest loss first."""
    baseline: str
    """`lr` or, where that cannot take the features, `lightgbm`."""
    task: str
    rows: int
    resampled: Literal["rows", "groups"]


def _jobs(job: Job, given: Sequence[str | Mapping[str, object]]) -> dict[str, Job]:
    """One job per model, by its title. The job's own model keeps its options."""
    wanted = given or [job.model.name, *promising(job.features.values())]
    jobs = {}
    for entry in [*wanted, *suited(job.features.values(), ("lr",))]:
        if entry == "catboost" and entry not in boosted.installed():
            raise UserError(
                "the baseline 'catboost' needs CatBoost, which is not installed; "
                "install clickforest with its `catboost` extra, or run `pip install catboost`"
            )
        if entry in _BASELINES:
            continue
        options = {"name": entry} if isinstance(entry, str) else dict(entry)
        with Settings.within("models"):
            model = job.model if entry == job.model.name else parse_choice(options)
            if not isinstance(model, Auto):
                check_features(model.name, job.features.values())
        stated = [f"{key}={value}" for key, value in options.items() if key != "name"]
        jobs[" ".join([model.name, *stated])] = job.model_copy(update={"model": model})
    return jobs


def _ranked(candidates: Mapping[str, Candidate], valid: Examples, job: Job) -> Comparison:
    task, label, weight = TASKS[job.task], valid.label, valid.weight
    scores, losses, aucs = {}, {}, {}
    for name, candidate in candidates.items():
        logits = candidate.logits
        if job.train.calibrate:
            logits = task.calibration(logits, label, weight)(logits)
        scores[name] = task.link(logits)
        losses[name] = task.loss(label, scores[name], weight)
        aucs[name] = task.auc(label, scores[name], weight)
    names = sorted(candidates, key=losses.__getitem__)
    gaps = bootstrap.gaps(valid, [scores[name] for name in names], task)
    baseline = "lr" if "lr" in candidates else "lightgbm"
    group = valid.group if job.group else None
    standings = []
    for name, gap in zip(names, gaps, strict=True):
        verdict: Verdict = "worse" if gap.loss and gap.loss[0] > 0 else "noise"
        if name == names[0]:
            verdict = "best"
        relative = metrics.relative_auc(aucs[name], aucs[baseline])
        costs = candidates[name][1:]
        overall = losses[name], aucs[name], relative, gap.loss, gap.auc, verdict
        within_groups = task.within_groups(label, scores[name], weight, group)
        standings.append(Result(name, *overall, *costs, within_groups))
    grouped = metrics.units(valid.group).max() + 1 < valid.rows
    return Comparison(standings, baseline, job.task, valid.rows, "groups" if grouped else "rows")


def compare(
    job: JobSource,
    models: str | Sequence[str | Mapping[str, object]] = (),
    out: str | os.PathLike[str] | None = None,
    changes: Changes = (),
) -> Comparison:
    """Trains each model on the same records, beside a constant, `lr` and LightGBM.

    A model is a name, or a mapping as in a job file; by default they are the job's and those that
    `auto` tries. CatBoost is one more baseline where it is installed. With `out`, the records are
    kept there for a later run.
    """
    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as folder:
        checked, _ = frames.split_off(job, changes, workspace_for(folder).folder)
        jobs = _jobs(checked, [models] if isinstance(models, str) else models)
        with prepared(job, folder, changes) as run:
            records = run.records
            imports.tensorflow()
            from clickforest.models.training.defaults import VALID_ROWS
            from clickforest.models.training.trainer import Trainer

            trainer, valid = Trainer(records, run.job.seed), records.validation(VALID_ROWS)
            candidates = {name: train_networks(trainer, one, valid) for name, one in jobs.items()}
            candidates["constant"] = constant(records, valid)
            for library in boosted.installed():
                candidates[library] = boosted.train_boosted(library, records, valid, run.job.seed)
            return _ranked(candidates, valid, run.job)
