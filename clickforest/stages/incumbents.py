"""Opens the version in service, for the gate to compare a new one with."""

from collections.abc import Iterator
from contextlib import suppress

from clickforest.gate.rows import EarlierVersion, Incumbent
from clickforest.gate.verdict import Baseline
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.repository.ledger import Version
from clickforest.repository.repository import ModelRepository
from clickforest.runtime import progress
from clickforest.runtime.errors import UserError
from clickforest.serving import loading
from clickforest.serving.versions import ENGINES
from clickforest.stages.run import Run

_WITHDRAWN_NIGHTS = 30  # whose rows the gate looks for in a window


def incumbents(
    run: Run, repository: ModelRepository, engine: str, network: str
) -> Iterator[Incumbent]:
    """The version in service, and then the forest that was measured before its refit."""
    same_engine = [(version, engine) for version in reversed(repository.published(engine))]
    other = next(name for name in ENGINES if name != engine)
    others = [(v, other) for v in reversed(repository.published(other)) if v.network != network]
    for version, name in same_engine + others:
        try:
            scorer = loading.load_model(repository.path(version, name), name)
        except UserError:
            continue  # a server passes over a damaged version too
        label = scorer.manifest.label
        if (label.column, label.task) != (run.job.label, run.job.task):
            progress.say(f"Note: version {version.number} has another label, and is not compared")
            return
        if version.network == network and run.job.forest.gives_up_accuracy:
            return
        served = _earlier_version(repository, version)
        if served.baseline is None:
            served = served._replace(baseline=_format_1_baseline(scorer.manifest.metrics["valid"]))
        later = [v for v in repository.versions if v.number > version.number and v.engines]
        withdrawn = [
            _earlier_version(repository, v)
            for v in later[-_WITHDRAWN_NIGHTS:]
            if v.status != "published"
        ]
        yield Incumbent(scorer, served, withdrawn)
        if version.network and version.training.refit and "forest" in version.engines:
            with suppress(UserError):
                scorer = loading.load_model(repository.measured_forest(version))
                learned = LearnedRows.load(repository.network_path(version.network, measured=True))
                yield Incumbent(scorer, served._replace(learned=learned), [])
        return


def _earlier_version(repository: ModelRepository, version: Version) -> EarlierVersion:
    learned = (
        LearnedRows.load(repository.network_path(version.network)) if version.network else None
    )
    return EarlierVersion(version.number, learned, version.baseline, version.other_baselines)


def _format_1_baseline(figures: Metrics) -> Baseline | None:
    """The error is that of an AUC at a click rate of a tenth."""
    auc, rows = figures.get("auc"), figures["rows"] or 1
    return None if auc is None else Baseline(auc - 0.5, rows**-0.5)
