"""Scores rows with a forest without leaving compiled code: the live kernel, then the encoder's."""

import time
from collections.abc import Sequence

import numpy as np

from clickforest.runtime.jit import entry_point
from clickforest.serving.fields import Inputs, Row
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.live import programs, row_kernel
from clickforest.serving.live.follower import Follower
from clickforest.serving.row_encoder import UNPACKABLE, CellReader, pack
from clickforest.serving.scorer import RawBatch


class CompiledRoute:
    """For a context and rows with given columns. Its methods give None for unusual values."""

    def __init__(
        self,
        forest: ForestScorer,
        follower: Follower,
        fields: Inputs,
        context: Sequence[str],
        own: Sequence[str],
    ) -> None:
        self._forest, self._follower, self._own = forest, follower, own
        encoder, joiner = forest.encoder, follower.joiner
        shared = encoder.shared(programs.decided_by(joiner, own), ())
        row_encoder = encoder.row_encoder(shared)
        assert row_encoder, "the caller has checked that every feature has steps"
        self._row_encoder = row_encoder
        self._program = programs.program(joiner, context, own, row_encoder.columns)
        self._buffers = programs.ThreadBuffers(self._program, follower.live)
        self._context_reader = CellReader(fields, None, context, thorough=False)
        self._reader = CellReader(fields, None, own, thorough=False)
        arguments = self._program, follower.live, self._buffers.now, b"", 0.0
        self._kernel = entry_point(row_kernel.complete_rows, *arguments)

    def _completed(self, data: bytes) -> bytes | None:
        follower, buffers = self._follower, self._buffers.now
        with follower.lock:
            follower.catch_up()
            size = self._kernel(self._program, follower.live, buffers, data, time.time())
        if size == row_kernel.NO_ROOM:
            self._buffers.grow(self._program, follower.live)
            return self._completed(data)
        return buffers.out[:size].tobytes() if size >= 0 else None

    def score(self, row: Row) -> float | None:
        """For a route with all columns and no context."""
        try:
            data = self._completed(pack(((), self._reader.sparse(row))))
        except UNPACKABLE:
            return None
        return self._forest.score_packed(data) if data else None

    def score_many(self, batch: RawBatch, context: Row, every_label: bool) -> np.ndarray | None:
        try:
            if isinstance(batch, dict):
                rows = self._reader.of_columns([batch[name].to_pylist() for name in self._own])
            else:
                rows = self._reader.many(batch)
            data = self._completed(pack([self._context_reader.one(context), *rows]))
        except UNPACKABLE:
            return None
        encoded = self._row_encoder.run_packed(data, len(rows)) if data else None
        if encoded is None:
            return None
        if self._forest.lookup_counts:
            self._forest.lookup_counts.add(encoded)
        return self._forest.scores_of(encoded, every_label)
