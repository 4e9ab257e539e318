"""All that the commands do, from Python.

A job is a path, a dict or a `Job`. In a dict, `data.train`, `valid` and `test` may be DataFrames.
`changes` are what `--set` gives.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from clickforest.job import Changes, JobSource
from clickforest.pipeline.stored.mirror import shown
from clickforest.pipeline.stored.records import Records
from clickforest.report import write_report
from clickforest.repository.ledger import Version
from clickforest.repository.repository import ModelRepository, summary_of
from clickforest.runtime import imports, progress
from clickforest.runtime.storage import Folder
from clickforest.serving.stores import accepts_url
from clickforest.stages.keys import network_key
from clickforest.stages.run import Run, prepared
from clickforest.summary import Summary

if TYPE_CHECKING:
    from clickforest.models.network import Network


def prepare(job: JobSource, out: Folder, changes: Changes = ()) -> Records:
    """Writes OUT/records. For a URL, the result has no folder on this machine, and no `refit`."""
    with prepared(job, out, changes) as started:
        return started.records


def _through(engines: Sequence[str], job: JobSource, out: Folder, changes: Changes) -> Summary:
    from clickforest.stages.publishing import publish

    with prepared(job, out, changes) as started:
        repository = ModelRepository(started.folder, started.workspace.push)
        version = publish(started, repository, engines)
        if version is None:
            return summary_of(None, {})
        own_records = version.network_key == network_key(
            started.job, started.folder, started.records
        )
        if len(engines) > 1 and own_records and version.status != "rolled back":
            _report(started, repository, version)
        return repository.summary(version)


def _report(started: Run, repository: ModelRepository, version: Version) -> None:
    summary = repository.summary(version)
    owner = repository.get(summary["engines"]["forest"]["version"])
    assert owner and owner.network
    network = repository.network_path(owner.network, measured=owner.training.refit)
    forest, target = repository.measured_forest(owner), repository.report_path(owner)
    records = started.records
    if owner.training.tested_after_refit and records.refit:
        records, forest = records.refit, repository.path(owner, "forest")
    if write_report(target, records, network, forest, summary):
        repository.save()
        written = started.folder / "report.html" if summary["published"] else target
        progress.say(f"Wrote {shown(written)}")


def train(job: JobSource, out: Folder, changes: Changes = ()) -> Summary:
    """Trains the network and publishes its SavedModel, after `prepare` if that is due."""
    return _through(["savedmodel"], job, out, changes)


def forest(job: JobSource, out: Folder, changes: Changes = ()) -> Summary:
    """Fits and publishes the forest, after preparing and training if those are due."""
    return _through(["forest"], job, out, changes)


def run(job: JobSource, out: Folder, changes: Changes = ()) -> Summary:
    """Every stage, and the report. Gives the version's summary, as OUT/metrics.json holds it for
    the one in service. If `published` is false in it, `reason` says why."""
    return _through(["savedmodel", "forest"], job, out, changes)


@accepts_url("network")
def networks(directory: Folder) -> "list[Network]":
    """The Keras models of the version in service: one, unless `model: auto` combined several."""
    imports.tensorflow()
    from clickforest.models.trained import Trained

    return Trained.load(Path(directory) / "network").networks
