"""`predict`: one score for each row of files or a table."""

import functools
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from clickforest.pipeline import files, progress, rejects, storage
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.runner import BeamSettings, Runner, is_small
from clickforest.pipeline.storage import Folder
from clickforest.scoring.sources import Source, how_to_read, paths_of, scan, with_image_paths
from clickforest.serving import loading, tables
from clickforest.serving.scorer import Scorer

Scored = tuple[np.ndarray, list[rejects.Reject]]


def predict(
    directory: Folder,
    source: Source,
    engine: str = "forest",
    *,
    beam: BeamSettings | None = None,
    images: str | None = None,
) -> np.ndarray:
    """The scores of a DataFrame's rows, or of the rows of files (a path, a glob or a list)."""
    scorer = loading.load(Path(directory), engine)
    if tables.is_table(source) and images:
        table = pa.table(tables.columns_of(source, scorer.schema.inputs))
        return scorer.score_many(with_image_paths(scorer, table, images))
    if tables.is_table(source) or (isinstance(source, list) and dict in map(type, source)):
        return scorer.score_many(source)
    pieces = score_files(scorer, paths_of(source), beam or BeamSettings(), images)
    return np.concatenate([np.zeros(0), *(scores for scores, _ in pieces)])


def _scored(scorer: Scorer, rows: files.Rows, images: str | None) -> Scored:
    """One score per row of the file; NaN for a bad row, where the job allows those."""
    rows.table = with_image_paths(scorer, rows.table, images or os.path.dirname(rows.path))
    scores, kept, bad = rejects.sift(rows, scorer.score_many, scorer.facts["max_bad_rows"])
    if bad:
        places = np.searchsorted([rows.line(row) for row in kept], [reject.line for reject in bad])
        scores = np.insert(scores, places, np.nan)
    return scores, bad


@functools.lru_cache(maxsize=1)
def _worker_scorer(folder: str, engine: str, job: str) -> Scorer:
    scorer = loading.load(folder, engine)
    scorer.threads = 1
    return scorer


def _cut(shared: tuple[Any, ...], path: str) -> list[files.Piece]:
    options, wanted, scratch = shared
    return files.cut(path, options, wanted, f"{scratch}/{uuid.uuid4().hex}")


def _score_piece(shared: tuple[Any, ...], piece: files.Piece) -> tuple[str, list[rejects.Reject]]:
    folder, engine, scratch, images = shared
    scorer = _worker_scorer(folder, engine, scratch)
    scores, bad = _scored(scorer, files.read(piece, *how_to_read(scorer)), images)
    with storage.create(part := f"{scratch}/{uuid.uuid4().hex}") as file:
        file.write(scores.tobytes())
    return part, bad


def _with_beam(
    scorer: Scorer, paths: list[str], beam: BeamSettings, images: str | None
) -> Iterator[Scored]:
    scratch = f"{beam.scratch or tempfile.gettempdir()}/clickforest-{uuid.uuid4().hex}"
    if not storage.is_remote(scratch):
        os.makedirs(scratch, mode=0o700)
    runner = Runner(beam, scratch)
    try:
        cuts = runner.map("Opening files", _cut, (*how_to_read(scorer)[:2], scratch), paths)
        shared = (str(scorer.folder.resolve()), scorer.engine, scratch, images)
        for part, bad in runner.map(
            "Scoring", _score_piece, shared, [p for some in cuts for p in some]
        ):
            with storage.open_file(part) as file:
                yield np.frombuffer(file.read()), bad
    finally:
        storage.remove_tree(scratch)


def score_files(
    scorer: Scorer, patterns: Sequence[str], beam: BeamSettings, images: str | None = None
) -> Iterator[Scored]:
    """In order, piece by piece. Several large files, or pipeline options, make it a Beam job."""
    paths = [p if storage.is_remote(p) else os.path.abspath(p) for p in files.expand(patterns)]
    if skipped := scorer.facts["file_options"]["skip_lines"]:
        progress.say(f"Note: the first {skipped} lines of each file are skipped, as in training")
    if beam.options or (len(paths) > 1 and not is_small(paths)):
        pieces = _with_beam(scorer, paths, beam, images)
    else:
        pieces = _streamed(scorer, paths, images)
    every: list[rejects.Reject] = []
    for scores, bad in pieces:
        every += bad
        rejects.check(every, scorer.facts["max_bad_rows"])
        yield scores, bad


def _streamed(scorer: Scorer, paths: list[str], images: str | None) -> Iterator[Scored]:
    with progress.stage("Scoring") as advance:
        done = 0
        for rows in (rows for path in paths for rows in scan(scorer, path)):
            yield _scored(scorer, rows, images)
            advance(0, f"{(done := done + rows.table.num_rows):,} rows")


def write_scores(pieces: Iterable[Scored], out: str, patterns: Sequence[str]) -> int:
    """A CSV file with one `score` column. Gives the number of rows."""
    if Path(out).resolve() in [Path(path).resolve() for path in files.expand(patterns)]:
        raise UserError(f"--out names the input file {out}, which would be lost")
    count, every = 0, []
    with storage.create(out) as file:
        file.write(b"score\n")
        for scores, bad in pieces:
            text = pa.BufferOutputStream()
            csv.write_csv(pa.table({"score": scores}), text, csv.WriteOptions(include_header=False))
            file.write(text.getvalue())
            count += len(scores)
            every += bad
    if not storage.is_remote(out):
        Path(f"{out}.rejects.jsonl").unlink(missing_ok=True)
    if every:
        rejects.write(f"{out}.rejects.jsonl", every)
        progress.say(f"Note: {len(every):,} bad rows have the score nan; see {out}.rejects.jsonl")
    return count
