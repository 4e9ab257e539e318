"""Measures a forest on held-out rows, and fills in the template."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.stored.records import Records
from clickforest.report import charts, figures, verdict
from clickforest.report.heldout import Scored
from clickforest.report.importance import importances
from clickforest.report.profile import profiles
from clickforest.report.slices import slices
from clickforest.runtime.progress import printable
from clickforest.serving import loading

_MOST_ROWS, _FEWEST_ROWS = 100_000, 5_000
_ENOUGH_CLICKS = 1000  # where clicks are rare, a sample grows until it has so many
_WORK = 1e8  # columns filled and tree levels walked, for the whole sample


def _text(value: Any) -> Any:
    """Control and direction marks in users' text are shown, not obeyed."""
    return printable(value) if type(value) is str else value


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=verdict.amount,
        percent=verdict.percent,
        figure=lambda value, form=".4f": "–" if value is None else format(value, form),
    )
    environment.globals["layout"] = charts
    return environment.get_template("report.html")


def render(
    records: Records, network: NetworkManifest, folder: Path, summary: Mapping[str, Any]
) -> str:
    task = records.task
    split = "test" if records.rows["test"] else "valid"
    forest: Any = loading.load(folder, "forest")
    score = forest.score_encoded

    # Samples shrink as the work of scoring a row grows, which keeps the report quick.
    items = len((first := records.read(split, [0])).encoded.items) / first.rows
    work = len(forest.stack.base) + 6 * forest.trees.count + items * forest.stack.table.shape[1]
    limit = int(np.clip(_WORK / work, _FEWEST_ROWS, _MOST_ROWS))
    rarer_share = 1 if not task.has_classes else max(min(records.mean, 1 - records.mean), 1e-9)
    sample = records.sample(split, int(np.clip(_ENOUGH_CLICKS / rarer_share, limit, _MOST_ROWS)))
    scores = score(sample.encoded)
    ranked, ranked_rows = importances(records.schema, sample, score, task, work)

    order = np.argsort(-scores, kind="stable")
    weighted = sample.take(order := order[sample.weight[order] > 0])
    scored = Scored(
        weighted.label.astype(float), scores[order], weighted.weight.astype(float), task
    ).in_groups(weighted.group)
    measured = summary["engines"]["forest"][split]
    groups = slices(
        records, weighted.encoded, scored, [n for entry in ranked for n in entry.features]
    )
    sampled = records.manifest.negative_rate < 1
    return _template().render(
        summary=summary,
        manifest=records.manifest,
        members=network.members,
        date=datetime.date.today().isoformat(),
        regression=not task.has_classes,
        split=split,
        names=metrics.TITLES,
        measured=measured,
        scored=scored,
        telling=verdict.is_telling(scored),
        sample_rows=sample.rows,
        headline=verdict.headline(scored, measured, split),
        findings=list(verdict.findings(scored, summary, split, groups)),
        notes=[note.replace(str(records.folder), "records") for note in summary["notes"]],
        learning=list(figures.learning(network.members, task, sampled)),
        ranking=list(figures.ranking(scored)),
        calibration=list(figures.calibration(scored)),
        trade_off=list(figures.trade_off(summary["engines"], task)),
        slices=groups,
        importances=ranked,
        importance_rows=ranked_rows,
        profiles=profiles(
            records.schema, records.sample("train", limit // 2).encoded, sample.encoded
        ),
    )
