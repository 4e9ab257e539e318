"""`predict`: one score for each row of files or a table."""

import io
from collections.abc import Iterator
from csv import writer
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from clickforest.pipeline.files import rejects
from clickforest.pipeline.label_set import SCORE, LabelSet
from clickforest.pipeline.runner import BeamSettings
from clickforest.runtime import progress, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.spreadsheets import escape_formula
from clickforest.runtime.storage import Folder
from clickforest.scoring import remote
from clickforest.scoring.sources import Source, SourceReader, label_scores_of, paths_of
from clickforest.serving import loading, tables
from clickforest.serving.stores import accepts_url
from clickforest.serving.versions import ENGINES


@accepts_url(*ENGINES)
def predict(
    directory: Folder,
    source: Source,
    engine: str = "forest",
    *,
    beam: BeamSettings | None = None,
    images: str | None = None,
    skip_lines: int | None = None,
) -> np.ndarray:
    """The scores of a DataFrame's rows, or of the rows of files (a path, a glob or a list)."""
    scorer = loading.load_model(Path(directory), engine)
    is_dicts = isinstance(source, list) and dict in map(type, source)
    if joiner := scorer.schema.joiner:
        source = tables.from_dicts(source, joiner.inputs) if is_dicts else source
    elif is_dicts or (tables.is_table(source) and not images):
        return scorer.score_many(source)
    reader = SourceReader(scorer, source, images, skip_lines)
    return np.concatenate(
        [np.zeros(0), *(own[SCORE] for own in _scores(reader, beam or BeamSettings()))]
    )


def _scores(reader: SourceReader, beam: BeamSettings) -> Iterator[dict[str, np.ndarray]]:
    """The score and any labels, batch by batch. A bad row gets NaN, where the job allows those."""
    score, labels = partial(label_scores_of, reader.scorer), reader.scorer.labels
    if beam.options and reader.replay and reader.replay.has_events:
        raise UserError("counters and histories are replayed on this machine; leave out --beam")
    for batch in remote.scored(reader, beam) if beam.options else reader.every("Scoring", score):
        scores = np.full((len(batch.good), len(labels)), np.nan)
        scores[batch.good] = batch.result
        by_label = {} if labels.is_plain else dict(zip(labels.names, scores.T, strict=True))
        yield {SCORE: labels.score(list(scores.T)), **by_label}


def _header(labels: LabelSet) -> bytes:
    text = io.StringIO()
    names = [SCORE] if labels.is_plain else [SCORE, *map(escape_formula, labels.names)]
    writer(text, lineterminator="\n").writerow(names)
    return text.getvalue().encode()


def write_scores(reader: SourceReader, beam: BeamSettings, out: str) -> int:
    """A CSV file with `score`, and then each label if there are several. Gives its rows."""
    if storage.identity(out) in map(storage.identity, paths_of(reader.source)):
        raise UserError(f"--out names the input file {out}, which would be lost")
    count = 0
    with storage.create(out) as file:
        file.write(_header(reader.scorer.labels))
        for scores in _scores(reader, beam):
            text = pa.BufferOutputStream()
            csv.write_csv(pa.table(scores), text, csv.WriteOptions(include_header=False))
            file.write(text.getvalue())
            count += len(scores[SCORE])
    storage.remove(f"{out}.rejects.jsonl")
    bad = reader.bad
    if bad:
        rejects.write(f"{out}.rejects.jsonl", bad)
        progress.say(f"Note: {len(bad):,} bad rows have the score nan; see {out}.rejects.jsonl")
    return count
