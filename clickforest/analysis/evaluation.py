"""`evaluate`: a model's metrics on a later log, and the drift of that log's fields."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickforest.analysis.histograms import FieldHistograms
from clickforest.analysis.training_records import training_records
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.label_weights import label_weights
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.prepare.parse import weights_and_groups
from clickforest.pipeline.values.arrays import raw_columns
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.storage import Folder
from clickforest.scoring.sources import Source, SourceReader, label_scores_of
from clickforest.serving import loading
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.stores import accepts_url
from clickforest.serving.versions import ENGINES
from clickforest.summary import HeldOutSplit

_REFERENCE_ROWS = 200_000


@dataclass(frozen=True)
class FieldDrift:
    """Shares are None where they have no meaning, and those `before` without the run's records."""

    field: str
    drift: float | None
    """The population stability index: from 0.1 is moderate, and from 0.25 large."""
    unknown: float | None
    unknown_before: float | None
    blank: float | None
    blank_before: float | None


@dataclass(frozen=True)
class Evaluation:
    engine: str
    version: int
    rows: int
    metrics: Metrics
    """Its `rows` is the number measured."""
    split: str
    """The run's held-out rows that `before` means: test, or valid if there were none."""
    before: Metrics
    fields: list[FieldDrift]
    """The largest drift first."""
    notes: list[str]
    labels: dict[str, Metrics]
    """With several labels, each one's metrics. The others are the main label's."""


class _Reservoir:
    """At most `size` of the rows added, each as likely as any other."""

    def __init__(self, size: int) -> None:
        self.size, self.random = size, np.random.default_rng(0)
        self.chunks: list[list[np.ndarray]] = []

    def add(self, *columns: np.ndarray) -> None:
        self.chunks.append([self.random.random(len(columns[0])), *columns])
        if sum(len(chunk[0]) for chunk in self.chunks) > 1.5 * self.size:
            self.columns()

    def columns(self) -> list[np.ndarray]:
        whole = [np.concatenate(column) for column in zip(*self.chunks, strict=True)]
        if len(whole[0]) > self.size:
            kept = np.argpartition(whole[0], self.size)[: self.size]
            whole = [column[kept] for column in whole]
        self.chunks = [whole]
        return whole[1:]


@accepts_url(*ENGINES, "records")
def evaluate(
    directory: Folder,
    source: Source,
    engine: str = "forest",
    *,
    images: str | None = None,
    skip_lines: int | None = None,
    max_rows: int = 1_000_000,
) -> Evaluation:
    """Scores a log that has the label. Every row counts towards drift, and a random `max_rows` of
    them towards the metrics, so that memory does not grow with the log."""
    if max_rows < 1:
        raise UserError("max_rows must be at least 1")
    scorer = loading.load_model(Path(directory), engine)
    manifest = scorer.manifest
    labels, roles = scorer.labels, {"weight": manifest.weight, "group": manifest.group}
    late = [label for label in labels.labels if label.time]
    optional = list(filter(None, [*roles.values(), *labels.names[1:], *(la.time for la in late)]))
    needed = [labels.names[0], *([manifest.clock.name] if late and manifest.clock else [])]
    reading = SourceReader(scorer, source, images, skip_lines, needed, optional)
    absent: set[str] = set()

    def score(table: pa.Table, folder: str) -> tuple[Encoded, list[np.ndarray]]:
        raw = raw_columns(table)
        absent.update(role for role, name in roles.items() if name and name not in raw)
        judged_by = weights_and_groups(raw, *(n if n in raw else None for n in roles.values()))
        encoded = scorer.encoder.from_columns({n: raw[n] for n in scorer.inputs if n in raw})
        if isinstance(scorer, ForestScorer):
            scores = scorer.scores_of(encoded, every_label=True)
        else:
            scores = label_scores_of(scorer, table, folder)
        return encoded, [labels.read(raw), scores, *judged_by, _times(manifest, raw, len(table))]

    histograms, sample, rows = FieldHistograms(scorer.schema), _Reservoir(max_rows), 0
    ends = np.full(1 + len(labels), -np.inf)
    for encoded, columns in filter(None, (p.result for p in reading.every("Evaluating", score))):
        histograms.add(encoded)
        sample.add(*columns)
        rows, ends = rows + len(encoded.ids), np.fmax(ends, np.fmax.reduce(columns[-1]))
    if not rows:
        raise UserError("there are no rows to evaluate")

    notes = reading.notes()
    for role in sorted(absent):
        notes.append(f"the {role} column {quoted(roles[role])} is absent, and was not used")
    if rows > max_rows:
        notes.append(f"the metrics are those of a random {max_rows:,} of the {rows:,} rows")
    truth, scores, weight, group, times = sample.columns()
    ages = [max(ends[0], end) - times[:, 0] for end in ends[1:]]
    groups = group if roles["group"] and "group" not in absent else None
    measured = labels.summarize(truth, scores, label_weights(labels, truth, weight, ages), groups)
    split: HeldOutSplit = "test" if "test" in manifest.metrics else "valid"
    records = training_records(scorer, notes, "drift was not measured, because ")
    reference = None
    if records:
        reference = FieldHistograms(scorer.schema)
        held_out = split if records.rows[split] else "valid"  # where a refit keeps all those rows
        for chunk in records.chunks(held_out, _REFERENCE_ROWS):
            reference.add(chunk.encoded)
    before, fields = manifest.metrics[split], _drifts(histograms, reference)
    by_label = dict(zip(labels.names, measured, strict=True)) if len(labels) > 1 else {}
    return Evaluation(
        engine, scorer.version, rows, measured[0], split, before, fields, notes, by_label
    )


def _times(manifest: VersionManifest, raw: dict[str, pa.Array], rows: int) -> np.ndarray:
    """[rows, 1 + labels]: where a label may be late, the row's time and then that label's."""
    times, clock = np.full((rows, 1 + len(manifest.labels)), np.nan), manifest.clock
    names = [clock and clock.name, *(label.time for label in manifest.labels.labels)]
    for column, name in enumerate(names):
        if clock and name and name in raw:
            cleaned = clock.model_copy(update={"name": name}).clean(raw[name])
            times[:, column] = cleaned.to_numpy()
    return times


def _drifts(histograms: FieldHistograms, reference: FieldHistograms | None) -> list[FieldDrift]:
    fields = []
    for name, now in histograms.by_field.items():
        if reference is None:
            fields.append(FieldDrift(name, None, now.unknown, None, now.blank, None))
        else:
            then = reference.by_field[name]
            shares = now.unknown, then.unknown, now.blank, then.blank
            fields.append(FieldDrift(name, now.drift(then), *shares))
    return sorted(fields, key=lambda field: (-(field.drift or 0), -(field.unknown or 0)))
