"""Scores files as a Beam job, for workers on other machines."""

import functools
import os
import tempfile
import uuid
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clickforest.pipeline import files
from clickforest.pipeline.runner import BeamSettings, Runner, load, store
from clickforest.pipeline.stored import origin
from clickforest.runtime import storage
from clickforest.scoring.sources import BatchResult, SourceReader, label_scores_of, paths_of
from clickforest.serving import loading


class _Job(NamedTuple):
    folder: str
    engine: str
    images: str | None
    skip_lines: int | None
    scratch: str


@functools.lru_cache(maxsize=1)
def _reader(job: _Job) -> SourceReader:
    scorer = loading.load_model(job.folder, job.engine)
    scorer.threads = 1
    return SourceReader(scorer, None, job.images, job.skip_lines)


def _cut(job: _Job, path: str) -> list[files.Piece]:
    reader, scratch = _reader(job), f"{job.scratch}/{uuid.uuid4().hex}"
    return files.cut(path, reader.options(path), reader.wanted, scratch, reader.optional)


def _score(job: _Job, piece: files.Piece) -> str:
    """The result goes into a file, since the caller holds those of all tasks at once."""
    reader = _reader(job)
    options = reader.scorer.manifest.file_options
    columns = reader.wanted, reader.numbers, reader.optional
    batch = functools.partial(
        reader.completed, 0, functools.partial(files.read, piece, options, *columns)
    )
    result = reader.apply(functools.partial(label_scores_of, reader.scorer), batch)
    path = f"{job.scratch}/{uuid.uuid4().hex}"
    store(path, result)
    return path


def scored(reader: SourceReader, beam: BeamSettings) -> Iterator[BatchResult[np.ndarray]]:
    paths = [p if storage.is_remote(p) else os.path.abspath(p) for p in paths_of(reader.source)]
    scratch = f"{beam.scratch or tempfile.gettempdir()}/clickforest-{uuid.uuid4().hex}"
    if not storage.is_remote(scratch):
        os.makedirs(scratch, mode=0o700)
    scorer, runner = reader.scorer, Runner(beam, scratch)
    folder = origin.url_of(scorer.folder) or str(scorer.folder.resolve())
    job = _Job(folder, scorer.engine, reader.images, reader.skip_lines, scratch)
    try:
        pieces = [piece for some in runner.map("Opening files", _cut, job, paths) for piece in some]
        for path in runner.map("Scoring", _score, job, pieces):
            yield reader.record_rejects(load(path))
    finally:
        storage.remove_tree(scratch)
