"""Scores a sample of today's raw rows with the new model and with the version in service."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.gate.statistics import Outcomes
from clickforest.gate.verdict import Baseline
from clickforest.pipeline import files
from clickforest.pipeline.encoding.encoded import Encoded, Score
from clickforest.pipeline.files import rejects
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare.parse import outcomes, raw_columns
from clickforest.pipeline.prepare.write import examples_of
from clickforest.pipeline.stored.learned import LearnedRows, row_hashes
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.threads import cores, in_threads
from clickforest.scoring.sources import scores_of
from clickforest.serving.encoder import Encoder
from clickforest.serving.scorer import Scorer


@dataclass(frozen=True)
class Incumbent:
    """The version in service."""

    number: int
    scorer: Scorer
    learned: LearnedRows | None
    baseline: Baseline | None


class ScoredRows(NamedTuple):
    split: np.ndarray
    new: np.ndarray
    """Whether the incumbent has not learned the row."""
    outcomes: Outcomes
    candidate: np.ndarray
    incumbent: np.ndarray
    """Each one's scores."""
    encoded: Encoded
    """As the incumbent sees the rows."""


class _Chosen(NamedTuple):
    """The probe's rows in one part of a file."""

    rows: files.ParsedRows
    split: np.ndarray
    new: np.ndarray


def _chosen(log: Log, path: str, probe: np.ndarray, incumbent: Incumbent) -> Iterator[_Chosen]:
    learned = incumbent.learned
    others = {*incumbent.scorer.inputs, *(learned.columns if learned else ())} - {*log.columns()}
    parts = files.lazy_scan(path, log.data, log.columns(), log.number_columns(), sorted(others))

    def read(part: files.LazyRows) -> tuple[files.ParsedRows, np.ndarray]:
        rows = part()
        new = np.ones(rows.table.num_rows, bool)
        if learned and set(learned.columns) <= set(rows.table.column_names):
            hashes, kept, _ = rejects.sift(
                rows,
                lambda table: row_hashes(raw_columns(table), learned.columns),
                log.data.max_bad_rows,
            )
            known, sure = learned.recognises(hashes)
            new[kept] = sure & ~known
        return rows, new

    start = 0
    for rows, new in in_threads(read, parts, cores()):
        end = start + len(new)
        own = probe[slice(*np.searchsorted(probe["row"], [start, end]))]
        if len(own):
            places = own["row"] - start
            rows.table = rows.table.take(places)
            yield _Chosen(rows, own["split"], new[places])
        if end > probe["row"][-1]:
            return
        start = end


def _scored(
    log: Log, records: Records, score: Score, incumbent: Scorer, chosen: _Chosen
) -> ScoredRows:
    table: pa.Table = chosen.rows.table
    for name in incumbent.inputs.keys() - {*table.column_names}:  # as requests would lack it
        table = table.append_column(name, pa.nulls(len(table)))
    raw = raw_columns(table)
    encoded = Encoder(records.schema).from_columns(
        {name: raw[name] for name in records.schema.inputs}
    )
    truth = outcomes(raw, records.label, log.weight, log.group or log.session)
    examples = examples_of(encoded, records.label, truth)
    images = log.data.images or os.path.dirname(chosen.rows.path)
    return ScoredRows(
        chosen.split,
        chosen.new,
        Outcomes(examples.label, examples.weight, examples.group),
        score(encoded),
        scores_of(incumbent, table, images),
        incumbent.encoder.from_columns({name: raw[name] for name in incumbent.inputs}),
    )


def _joined(parts: Sequence[ScoredRows]) -> ScoredRows:
    split, new, outcomes, candidate, incumbent, encoded = zip(*parts, strict=True)
    return ScoredRows(
        np.concatenate(split),
        np.concatenate(new),
        Outcomes(*map(np.concatenate, zip(*outcomes, strict=True))),
        np.concatenate(candidate),
        np.concatenate(incumbent),
        Encoded.concat(encoded),
    )


def score_probe(
    log: Log, records: Records, probe: np.ndarray, score: Score, incumbent: Incumbent
) -> ScoredRows:
    """Reads the files again, as the incumbent may have other features than the records.

    Raises UserError if it cannot take these rows.
    """
    own_rows = ((path, probe[probe["file"] == n]) for n, (_, path) in enumerate(log.data.files()))
    chosen = itertools.chain.from_iterable(
        _chosen(log, path, own, incumbent) for path, own in own_rows if len(own)
    )
    return _joined(list(map(partial(_scored, log, records, score, incumbent.scorer), chosen)))
