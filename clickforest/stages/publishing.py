"""From records to a version: trains, makes the engines, asks the gate, and files the result."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from clickforest.gate import labels
from clickforest.gate.judge import judge
from clickforest.gate.verdict import Verdict
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.prepare.notes import column_notes
from clickforest.pipeline.stored.manifest import key_of
from clickforest.pipeline.stored.mirror import shown
from clickforest.repository.ledger import Training, Version
from clickforest.repository.lock import MARK
from clickforest.repository.repository import MEASURED, ModelRepository
from clickforest.runtime import imports, progress
from clickforest.runtime.errors import UserError
from clickforest.serving.manifest import VersionManifest
from clickforest.stages import keys
from clickforest.stages.incumbents import incumbents
from clickforest.stages.run import Run


def publish(run: Run, repository: ModelRepository, engines: Sequence[str]) -> Version | None:
    """The version that has these engines for this job. None on a worker other than the chief."""
    for number in range(len(run.records.labels)):
        labels.refuse_constant(run.records.of_label(number, given_parent=True))
    key = keys.network_key(run.job, run.folder, run.records)
    request = keys.request_key(run.job, run.folder, run.records)
    network = _network_name(run, repository, key)
    due = [engine for engine in engines if not _is_served(run, repository, engine, network)]
    known = _made_before(run, repository, request, due) if due else repository.serving()
    _train(run, repository, network, key, wanted=known is None or not due)
    if not run.writer:
        return None
    if known:
        repository.save()  # a damaged network may have been trained again
        return known
    staged, verdict = _build(run, repository, network, due)
    reason = verdict.reason if run.job.gate else None
    version = repository.serving()
    joins = version and version.network == network and not set(version.engines) & set(due)
    if version is None or not joins or reason:
        version = Version(
            repository.next_number(),
            "held back" if reason else "published",
            reason=reason,
            network=network,
            network_key=key,
            request_key=request,
            training=_described(run, repository.network_path(network)),
        )
    version.baseline = version.baseline or verdict.baseline
    version.other_baselines = version.other_baselines or verdict.other_baselines
    version.comparison = verdict.comparison or version.comparison
    if "forest" in due:
        version.forest_key = _forest_key(run)
    repository.add(version, staged)
    for engine in due:
        place = shown(repository.path(version, engine))
        progress.say(f"{'Held back' if reason else 'Published'} {place}")
    return version


def _forest_key(run: Run) -> str:
    return key_of(run.job.forest.model_dump())


def _network_name(run: Run, repository: ModelRepository, key: str) -> str:
    """A warm start on the same log gives another network once the one in service has changed."""
    serving = repository.serving()
    if serving and serving.network and serving.network_key == key:
        return serving.network
    return key_of(key, keys.content_key(keys.starting_network(run.job, run.folder)))


def _is_served(run: Run, repository: ModelRepository, engine: str, network: str) -> bool:
    version, path = repository.serving(engine), repository.network_path(network)
    if version is None or version.network != network:
        return False
    try:
        key = keys.version_key(run.job, path, engine)
    except UserError:
        return False
    return VersionManifest.fresh(repository.path(version, engine), key) is not None


def _made_before(
    run: Run, repository: ModelRepository, request: str, due: list[str]
) -> Version | None:
    """A version of the same job and rows that stands in the way of another."""
    serving = repository.serving()
    is_new = serving is None or serving.request_key != request
    for version in reversed(repository.versions):
        if version.request_key != request:
            continue
        same_forest = version.forest_key == _forest_key(run)
        if version.status == "rolled back" and (is_new or ("forest" in due and same_forest)):
            return version
        has_engines = set(due) <= set(version.engines) and (same_forest or "forest" not in due)
        stands = version is serving or (version.status == "held back" and run.job.gate)
        if stands and has_engines and all(repository.is_whole(version, e) for e in due):
            return version
    return None


def _train(run: Run, repository: ModelRepository, network: str, key: str, wanted: bool) -> None:
    target, measured = (repository.network_path(network, side) for side in (False, True))
    needed = [target, measured] if run.records.refit else [target]
    due = wanted and not all(NetworkManifest.fresh(path, key) for path in needed)
    if not due and "TF_CONFIG" not in os.environ:  # workers must all agree on that
        return
    imports.tensorflow()
    from clickforest.stages import training

    training.train(run, _starting_network(run, repository), key, target, measured, due)
    if run.writer:
        repository.push()
        shutil.rmtree(run.folder / "checkpoints", ignore_errors=True)


def _starting_network(run: Run, repository: ModelRepository) -> Path | None:
    """A refit of these very records has learned their held-out rows, and the network that was
    measured before it has not."""
    start, serving = keys.starting_network(run.job, run.folder), repository.serving()
    if start and serving and serving.network and keys.starts_from_own_folder(run.job, run.folder):
        measured = repository.network_path(serving.network, measured=True)
        with suppress(UserError):
            manifest = NetworkManifest.read(measured, verify=False)
            if manifest.records == keys.records_key(run.records):
                return measured
    return start


def _build(
    run: Run, repository: ModelRepository, network: str, due: list[str]
) -> tuple[dict[str, Path], Verdict]:
    """Makes the engines where no server looks, and judges them."""
    imports.tensorflow()
    from clickforest.models.teacher import Teacher
    from clickforest.models.trained import Trained
    from clickforest.stages import engines

    job, records, path = run.job, run.records, repository.network_path(network)
    measured = served = Teacher(Trained.load(path), records.refit or records)
    if records.refit:
        measured = Teacher(Trained.load(repository.network_path(network, measured=True)), records)
    staging = run.folder / MARK / "staged"
    staged = {engine: staging / engine for engine in due}
    if "forest" in due and records.refit:
        staged[MEASURED] = staging / MEASURED

    def is_due(engine: str, *folders: Path | None) -> bool:
        key = keys.version_key(job, path, engine)
        wanted = [folder for folder in folders if folder]
        return engine in due and not all(VersionManifest.fresh(f, key) for f in wanted)

    if is_due("savedmodel", staged.get("savedmodel")):
        key = keys.version_key(job, path, "savedmodel")
        engines.write_savedmodel(job, measured, served, key, staged["savedmodel"])
    if is_due("forest", staged.get("forest"), staged.get(MEASURED)):
        key = keys.version_key(job, path, "forest")
        engines.write_forest(job, measured, served, key, staged["forest"], staging / MEASURED)

    engine, score = "savedmodel", measured.label_scores
    if "forest" in due:
        from clickforest.serving.forest.scorer import ForestScorer

        folder = staged.get(MEASURED, staged["forest"])
        manifest = VersionManifest.read(folder, verify=False)
        engine = "forest"
        score = partial(ForestScorer.open(folder, manifest).scores_of, every_label=True)
    return staged, judge(job, records, score, incumbents(run, repository, engine, network))


def _described(run: Run, network: Path) -> Training:
    members = NetworkManifest.read(network, verify=False).members
    return Training(
        model=" + ".join(member.name for member in members),
        task=run.job.task,
        rows=run.records.rows | {"rejected": run.records.manifest.rejected},
        training_seconds=sum(member.seconds for member in members),
        refit=run.records.refit is not None,
        tested_after_refit=bool(run.records.refit and run.records.refit.rows["test"]),
        notes=[shown(note) for note in column_notes(run.records)],
    )
