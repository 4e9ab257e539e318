"""Scores a sample of today's raw rows with the new model and with the version in service."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.gate.paired import Outcomes
from clickforest.gate.verdict import Baseline
from clickforest.pipeline import files
from clickforest.pipeline.encoding.encoded import Encoded, Score
from clickforest.pipeline.files import rejects
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare.parse import outcomes, raw_columns
from clickforest.pipeline.prepare.write import examples_of
from clickforest.pipeline.stored.learned import LearnedRows, among, row_hashes
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.threads import cores, in_threads
from clickforest.scoring.sources import scores_of
from clickforest.serving.encoder import Encoder
from clickforest.serving.scorer import Scorer

NEW, UNSURE = 0, -1
"""In place of a version's number: none has learned the row, or the one in service may have."""
_NEARLY_ALL = 0.98


class EarlierVersion(NamedTuple):
    number: int
    learned: LearnedRows | None
    baseline: Baseline | None


@dataclass(frozen=True)
class Incumbent:
    """The version in service, and those that were kept from service since, oldest first."""

    scorer: Scorer
    version: EarlierVersion
    withdrawn: Sequence[EarlierVersion]


class ScoredRows(NamedTuple):
    probe: np.ndarray
    first_learned_by: np.ndarray
    """A version's number, NEW or UNSURE."""
    outcomes: Outcomes
    candidate: np.ndarray
    incumbent: np.ndarray
    """Each one's scores."""
    encoded: Encoded
    """As the incumbent sees the rows."""

    def take(self, rows: np.ndarray) -> "ScoredRows":
        return ScoredRows(
            self.probe[rows],
            self.first_learned_by[rows],
            self.outcomes.take(rows),
            self.candidate[rows],
            self.incumbent[rows],
            self.encoded.take(rows),
        )


def score_probe(
    log: Log, records: Records, probe: np.ndarray, score: Score, incumbent: Incumbent
) -> ScoredRows:
    """Reads the files again, as the incumbent may have other features than the records.

    Raises UserError if it cannot take these rows.
    """
    encoder, scorer, parts = Encoder(records.schema), incumbent.scorer, []
    rows_by_version: Counter[int] = Counter()
    for number, (_, path) in enumerate(log.data.files()):
        of_file = probe[probe["file"] == number]
        for table, own, learned_by in _read(log, path, of_file, incumbent, rows_by_version):
            for name in scorer.inputs.keys() - {*table.column_names}:  # as requests would lack it
                table = table.append_column(name, pa.nulls(len(table)))
            raw = raw_columns(table)
            encoded = encoder.from_columns({name: raw[name] for name in records.schema.inputs})
            truth = outcomes(raw, records.label, log.weight, log.group or log.session)
            _, *judged_by = examples_of(encoded, records.label, truth)
            served = scores_of(scorer, table, log.data.images or os.path.dirname(path))
            seen = scorer.encoder.from_columns({name: raw[name] for name in scorer.inputs})
            parts.append((own, learned_by, *judged_by, score(encoded), served, seen))
    *columns, seen_parts = zip(*parts, strict=True)
    own, learned_by, label, weight, group, candidate, served = map(np.concatenate, columns)
    learned_by[np.isin(learned_by, [*_mended(incumbent, rows_by_version)])] = NEW
    judged = Outcomes(label, weight, group)
    return ScoredRows(own, learned_by, judged, candidate, served, Encoded.concat(seen_parts))


def _mended(incumbent: Incumbent, rows_by_version: Counter[int]) -> Iterator[int]:
    """The withdrawn versions of which the log has only some rows left.

    A repair may pick its rows by their label, so those that it left are no fair sample of a night,
    nor are those that it changed. Together they are.
    """
    if not (served := incumbent.version.learned):
        return
    earlier = [served]
    for number, learned, _ in incumbent.withdrawn:
        if learned and learned.columns == served.columns:
            added = learned.fingerprints[learned.fingerprints <= served.ceiling]
            for other in earlier:
                added = added[~among(added, other.fingerprints)]
            earlier.append(learned)
            if rows_by_version[number] < _NEARLY_ALL * len(added):
                yield number


def _read(
    log: Log, path: str, probe: np.ndarray, incumbent: Incumbent, rows_by_version: Counter[int]
) -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray]]:
    """For each part of a file: the probe's raw rows, their entries, and who learned them first.

    Every row that is read is counted in `rows_by_version`.
    """
    if not len(probe):
        return
    learned = incumbent.version.learned
    others = {*incumbent.scorer.inputs, *(learned.columns if learned else ())} - {*log.columns()}
    parts = files.lazy_scan(path, log.data, log.columns(), log.number_columns(), sorted(others))

    def parse(part: files.LazyRows) -> tuple[pa.Table, np.ndarray]:
        rows = part()
        return rows.table, _first_learned_by(rows, incumbent, log.data.max_bad_rows)

    start = 0
    for table, learned_by in in_threads(parse, parts, cores()):
        for version in incumbent.withdrawn:
            rows_by_version[version.number] += int((learned_by == version.number).sum())
        end = start + len(table)
        own = probe[slice(*np.searchsorted(probe["row"], [start, end]))]
        if len(own):
            yield table.take(own["row"] - start), own, learned_by[own["row"] - start]
        if end > probe["row"][-1]:
            return
        start = end


def _first_learned_by(rows: files.ParsedRows, incumbent: Incumbent, most_bad: int) -> np.ndarray:
    numbers, served = np.full(rows.table.num_rows, NEW), incumbent.version
    if not served.learned or not set(served.learned.columns) <= set(rows.table.column_names):
        return numbers
    columns = served.learned.columns
    hashes, kept, _ = rejects.sift(rows, lambda t: row_hashes(raw_columns(t), columns), most_bad)
    for version in reversed(incumbent.withdrawn):
        if version.learned and version.learned.columns == columns:
            numbers[kept[version.learned.recognises(hashes)[0]]] = version.number
    known, sure = served.learned.recognises(hashes)
    numbers[kept[~sure]] = UNSURE
    numbers[kept[known]] = served.number
    return numbers
