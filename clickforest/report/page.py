"""Measures a forest on held-out rows, and fills in the report's template."""

import datetime
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np

from clickforest import charts
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Examples, Records, has_label, selected
from clickforest.report import plots, verdict, wording
from clickforest.report.heldout import HeldOutRows
from clickforest.report.importance import importances
from clickforest.report.profile import profiles
from clickforest.report.slices import slices
from clickforest.runtime.progress import printable
from clickforest.serving import loading
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.summary import HeldOutSplit, Summary

_MOST_ROWS, _FEWEST_ROWS = 100_000, 5_000
_ENOUGH_CLICKS = 1000  # where clicks are rare, a sample grows until it has so many
_WORK = 1e8  # columns filled and tree levels walked, for the whole sample


def _text(value: object) -> object:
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
    environment.filters.update(number=wording.number, percent=wording.percent)
    environment.globals["layout"] = charts
    return environment.get_template("report.html")


def label_parts(
    records: Records, forest: ForestScorer, summary: Summary, split: HeldOutSplit, limit: int
) -> Iterator[dict[str, object]]:
    """A part for each label after the main one."""
    if len(records.labels) == 1:
        return
    sample = records.with_every_label().sample(split, max(limit, _MOST_ROWS // 2))
    scores = forest.scores_of(sample.encoded, every_label=True)
    for number, label in enumerate(records.labels.labels[1:], 1):
        task, words = records.labels.tasks[number], wording.WORDING[label.task]
        own = scores[has_label(sample.label, number), number]
        _, scored = _by_score(selected(sample, number), own, task)
        if len(scored.label):
            measured = summary["engines"]["forest"]["labels"][label.column][split]
            yield {
                "label": label,
                "headline": verdict.headline(scored, measured, split),
                "tiles": [*words.tiles(scored, measured), *wording.group_tiles(measured)],
                "plots": [*plots.ranking(scored), *plots.calibration(scored)],
            }


def _by_score(sample: Examples, scores: np.ndarray, task: Task) -> tuple[Examples, HeldOutRows]:
    order = np.argsort(-scores, kind="stable")
    order = order[sample.weight[order] > 0]
    rows = sample.take(order)
    scored = HeldOutRows(rows.label.astype(float), scores[order], rows.weight.astype(float), task)
    return rows, scored.in_groups(rows.group) if rows.rows else scored


def render(records: Records, network: NetworkManifest, folder: Path, summary: Summary) -> str:
    task = records.task
    split: HeldOutSplit = "test" if records.rows["test"] else "valid"
    forest = loading.load_model(folder, "forest")
    assert isinstance(forest, ForestScorer)
    score = forest.score_encoded

    # Samples shrink as the work of scoring a row grows, which keeps the report quick.
    first = records.with_every_label().read(split, [0])
    items = len(first.encoded.items) / first.rows
    work = forest.stack.columns + 6 * forest.trees.count + items * forest.stack.table.shape[1]
    limit = int(np.clip(_WORK / work, _FEWEST_ROWS, _MOST_ROWS))
    rarer_share = max(min(records.mean, 1 - records.mean), 1e-9) if task.has_classes else 1
    sample = records.sample(split, int(np.clip(_ENOUGH_CLICKS / rarer_share, limit, _MOST_ROWS)))
    scores = score(sample.encoded)
    ranked, ranked_rows = importances(records.schema, sample, score, task, work)

    rows, scored = _by_score(sample, scores, task)
    features = [name for entry in ranked for name in entry.features]
    groups = slices(records, rows.encoded, scored, features)
    train = records.sample("train", limit // 2)
    measured, words = summary["engines"]["forest"][split], wording.WORDING[task.name]
    sampled = records.manifest.negative_rate < 1
    return _template().render(
        summary=summary,
        manifest=records.manifest,
        members=network.members,
        date=datetime.date.today().isoformat(),
        task=task,
        words=words,
        split=split,
        names=metrics.TITLES,
        tiles=words.tiles(scored, measured),
        group_tiles=wording.group_tiles(measured),
        sample_rows=sample.rows,
        headline=verdict.headline(scored, measured, split),
        findings=list(verdict.findings(scored, summary, split, groups)),
        notes=[note.replace(str(records.folder), "records") for note in summary["notes"]],
        learning=list(plots.learning(network.members, task, sampled)),
        ranking=list(plots.ranking(scored)),
        calibration=list(plots.calibration(scored)),
        trade_off=list(plots.trade_off(summary["engines"], task)),
        slices=groups,
        labels=list(label_parts(records, forest, summary, split, limit)),
        importances=ranked,
        importance_rows=ranked_rows,
        profiles=profiles(records.schema, train.encoded, sample.encoded),
    )
