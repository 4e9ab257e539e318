"""Reads follow the size of the log, also where partitions grow with it."""

import collections
import io

import numpy as np
import pandas as pd

import clickforest
from clickforest.pipeline.beam import shuffle
from clickforest.pipeline.prepare import fit, prepare, sessions
from clickforest.runtime import storage

ROWS = 1000
"""In each file, and so in each piece."""


def reads_per_piece(pieces, folder, monkeypatch):
    """The files opened and the bytes read, of the log and of scratch."""
    folder.mkdir()
    for piece in range(pieces):
        n = np.arange(piece * ROWS, (piece + 1) * ROWS) + 10**6
        frame = pd.DataFrame({"click": n % 2, "user": n, "price": n % 97, "visit": n // 3, "t": n})
        frame.to_csv(folder / f"{piece:03}.csv", index=False)
    features = {"user": "categorical", "price": "numeric"}
    job = {"data": {"train": str(folder / "*.csv")}, "label": "click", "features": features}
    job = clickforest.load_job(job | {"time": "t", "session": "visit", "refit": False})
    reads = []

    class Counted(io.FileIO):
        def __init__(self, path):
            super().__init__(path)
            reads.append(("files", 1))

        def read(self, size=-1):
            data = super().read(size)
            reads.append(("bytes", len(data)))
            return data

    monkeypatch.setattr(storage, "open_file", Counted)
    prepare(job, folder / "records", job.beam.model_copy(update={"workers": 2}), "")
    totals = collections.Counter()
    for kind, amount in reads:
        totals[kind] += amount / pieces
    return totals


def test_bytes_read_and_files_opened_are_linear(tmp_path, monkeypatch):
    # As in a large log: a partition for every piece or two, and runs of about one piece.
    monkeypatch.setattr(fit, "TOKENS_PER_PARTITION", 2 * ROWS)
    monkeypatch.setattr(sessions, "ROWS_PER_PARTITION", 4 * ROWS)
    monkeypatch.setattr(shuffle, "RUN_BYTES", 30 * ROWS)
    monkeypatch.setattr(shuffle, "FAN_OUT", 10)
    one, *more = (reads_per_piece(n, tmp_path / str(n), monkeypatch) for n in (1, 10, 100))
    for many in more:  # the slack is for the second round that shuffles take at 100 pieces
        assert many["files"] < 2 * one["files"]
        assert many["bytes"] < 1.5 * one["bytes"]
