"""All that the commands do, from Python.

A job is a path, a dict or a `Job`. In a dict, `data.train`, `valid` and `test` may be DataFrames.
`changes` are what `--set` gives.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickforest.job import Changes, JobSource
from clickforest.pipeline import quiet
from clickforest.pipeline.storage import Folder
from clickforest.pipeline.stored.records import Records
from clickforest.stages.run import Run

if TYPE_CHECKING:
    from clickforest.models.network import Network


def prepare(job: JobSource, out: Folder, changes: Changes = ()) -> Records:
    """Writes OUT/records."""
    with Run.open(job, out, changes) as started:
        return started.records


def _through(
    engines: Sequence[str], job: JobSource, out: Folder, changes: Changes
) -> dict[str, Any]:
    with Run.open(job, out, changes) as started:
        if not started.train():
            return {"engines": {}}
        for engine in engines:
            started.export(engine)
        summary = started.summary()
        if len(engines) > 1:
            from clickforest.report import write_report

            write_report(started, summary)
        return summary


def train(job: JobSource, out: Folder, changes: Changes = ()) -> dict[str, Any]:
    """Trains the network and publishes its SavedModel, after `prepare` if that is due."""
    return _through(["savedmodel"], job, out, changes)


def forest(job: JobSource, out: Folder, changes: Changes = ()) -> dict[str, Any]:
    """Fits and publishes the forest, after preparing and training if those are due."""
    return _through(["forest"], job, out, changes)


def run(job: JobSource, out: Folder, changes: Changes = ()) -> dict[str, Any]:
    """Every stage, and the report. Gives what OUT/metrics.json holds; `engines` is empty if a
    warm start did not improve, and on a training worker other than the chief."""
    return _through(["savedmodel", "forest"], job, out, changes)


def networks(directory: Folder) -> "list[Network]":
    """A run's Keras models: one, unless `model: auto` combined several."""
    quiet.tensorflow()
    from clickforest.models.trained import Trained

    return Trained.load(Path(directory) / "network").networks
