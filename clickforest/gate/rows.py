"""Scores a sample of today's raw rows with the new model and with the version in service."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.gate.paired import Outcomes
from clickforest.gate.verdict import Baseline
from clickforest.pipeline import files
from clickforest.pipeline.encoding.encoded import Encoded, Score
from clickforest.pipeline.events.side_tables import SideTables
from clickforest.pipeline.files import rejects
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare.parse import weights_and_groups
from clickforest.pipeline.stored import probe as probes
from clickforest.pipeline.stored.learned import LearnedRows, among, row_hashes
from clickforest.pipeline.stored.records import Records
from clickforest.pipeline.values.arrays import as_matrix, raw_columns
from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import cores, in_threads
from clickforest.scoring.replaying import SourceReplay
from clickforest.scoring.sources import label_scores_of
from clickforest.serving.encoder import Encoder
from clickforest.serving.scorer import Scorer

NEW, UNSURE = 0, -1
"""In place of a version's number: none has learned the row, or the one in service may have."""
_NEARLY_ALL = 0.98


class EarlierVersion(NamedTuple):
    number: int
    learned: LearnedRows | None
    baseline: Baseline | None
    other_baselines: Mapping[str, Baseline] = {}


@dataclass(frozen=True)
class Incumbent:
    """The version in service, and those that were kept from service since, oldest first."""

    scorer: Scorer
    version: EarlierVersion
    withdrawn: Sequence[EarlierVersion]

    def of_label(self, name: str) -> "Incumbent":
        """For one that is not the main label."""
        baseline = self.version.other_baselines.get(name)
        return replace(self, version=self.version._replace(baseline=baseline))


class ScoredRows(NamedTuple):
    probe: np.ndarray
    first_learned_by: np.ndarray
    """A version's number, NEW or UNSURE."""
    outcomes: Outcomes
    candidate: np.ndarray
    incumbent: np.ndarray
    """Each one's scores. Until `of_label`, these and the outcomes have a column for each label."""
    encoded: Encoded
    """As the incumbent sees the rows."""

    def of_label(self, own: int, theirs: int) -> "ScoredRows":
        """The rows that have it. The two are its columns in the new model and in the incumbent."""
        label, weight, group = self.outcomes
        probe, outcomes = self.probe.copy(), Outcomes(label[:, own], weight[:, own], group)
        probe["label"] = outcomes.label
        scores = self.candidate[:, own], self.incumbent[:, theirs]
        rows = ScoredRows(probe, self.first_learned_by, outcomes, *scores, self.encoded)
        return rows.take(~np.isnan(outcomes.label))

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
    reader, live = _LogReader(log, records, incumbent), _stored_columns(records)
    for number, (_, path) in enumerate(log.data.files()):
        places = np.flatnonzero(probe["file"] == number)
        for own, theirs, rows, learned_by in reader.read(
            path, probe["row"][places], rows_by_version
        ):
            raw = raw_columns(own) | {name: each.take(places[rows]) for name, each in live.items()}
            encoded = encoder.from_columns({name: raw[name] for name in records.schema.inputs})
            weight, group = weights_and_groups(raw, log.weight, log.group or log.session)
            weights = as_matrix(raw[probes.WEIGHTS]) if probes.WEIGHTS in raw else weight[:, None]
            judged_by = records.labels.read(raw), weights, group
            for name in scorer.inputs.keys() - {*theirs.column_names}:  # as requests would lack it
                theirs = theirs.append_column(name, pa.nulls(len(theirs)))
            served = label_scores_of(scorer, theirs, log.data.images or os.path.dirname(path))
            seen = scorer.encoder.from_columns(raw_columns(theirs.select([*scorer.inputs])))
            parts.append(
                (probe[places[rows]], learned_by, *judged_by, score(encoded), served, seen)
            )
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
    for number, learned, *_ in incumbent.withdrawn:
        if learned and learned.columns == served.columns:
            added = learned.fingerprints[learned.fingerprints <= served.ceiling]
            for other in earlier:
                added = added[~among(added, other.fingerprints)]
            earlier.append(learned)
            if rows_by_version[number] < _NEARLY_ALL * len(added):
                yield number


def _stored_columns(records: Records) -> dict[str, pa.Array]:
    """Those of the probe that the files do not have."""
    path = records.folder / probes.COLUMNS_FILE
    return raw_columns(pa.ipc.open_stream(path.read_bytes()).read_all()) if path.exists() else {}


class _LogReader:
    """Reads the log's files in order.

    The incumbent gets today's side tables, as `update_table` would have given them. Its counters
    and histories go on from its own state, as they have in service.
    """

    def __init__(self, log: Log, records: Records, incumbent: Incumbent) -> None:
        self._log, self._schema, self._incumbent = log, records.schema, incumbent
        scorer, learned = incumbent.scorer, incumbent.version.learned
        inputs = joiner.inputs if (joiner := scorer.schema.joiner) else scorer.inputs
        others = {name for name, feature in inputs.items() if not feature.is_live}
        others.update(log.joined_columns(), learned.columns if learned else ())
        self._others, self._batches = sorted(others - {*log.columns()}), 0
        self._replay = SourceReplay(scorer) if joiner else None
        if self._replay:
            self._replay.read_events(self._joined_parts)

    def _parts(self, path: str) -> Iterator[files.LazyRows]:
        log = self._log
        return files.lazy_scan(path, log.data, log.columns(), log.number_columns(), self._others)

    def _joined_parts(self) -> Iterator[files.LazyRows]:
        for _, path in self._log.data.files():
            yield from (lambda part=part: self._joined(part())[0] for part in self._parts(path))

    def _joined(self, rows: files.ParsedRows) -> tuple[files.ParsedRows, np.ndarray]:
        """With today's side tables, and the places of the rows that they could be joined to."""
        joiner, events = self._schema.joiner, self._schema.events
        if not (joiner and events and len(rows.table)):
            return rows, np.arange(len(rows.table))

        def join(table: pa.Table) -> pa.Table:
            raw = raw_columns(table)
            return pa.table(joiner.joined(raw, SideTables(events.tables), joiner.times(raw)))

        return rejects.applied(rows, join, self._log.data.max_bad_rows)

    def read(
        self, path: str, wanted: np.ndarray, rows_by_version: Counter[int]
    ) -> Iterator[tuple[pa.Table, pa.Table, np.ndarray, np.ndarray]]:
        """For each part of a file: its `wanted` rows for the new model and for the incumbent,
        their places in `wanted`, and who learned them first.

        Every row that is read is counted in `rows_by_version`.
        """
        incumbent, start = self._incumbent, 0

        def parse(part: files.LazyRows) -> tuple[files.ParsedRows, np.ndarray]:
            rows = part()
            return rows, _first_learned_by(rows, incumbent, self._log.data.max_bad_rows)

        for rows, learned_by in in_threads(parse, self._parts(path), cores()):
            if not self._replay and start > wanted.max(initial=-1):
                return
            for version in incumbent.withdrawn:
                rows_by_version[version.number] += int((learned_by == version.number).sum())
            places = np.arange(*np.searchsorted(wanted, [start, start + len(rows.table)]))
            if len(places):
                yield (
                    *self._tables(rows, wanted[places] - start),
                    places,
                    learned_by[wanted[places] - start],
                )
            start, self._batches = start + len(rows.table), self._batches + 1

    def _tables(self, rows: files.ParsedRows, wanted: np.ndarray) -> tuple[pa.Table, pa.Table]:
        rows, kept = self._joined(rows)
        own = rows.table.take(np.searchsorted(kept, wanted))
        if not self._replay:
            return own, own
        rows, still_kept = self._replay.completed(self._batches, rows)
        if not np.isin(wanted, kept[still_kept]).all():
            raise UserError(f"{rows.rejected[0].place}: {rows.rejected[0].reason}")
        return own, rows.table.take(np.searchsorted(kept[still_kept], wanted))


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
