"""Gives a source's rows the columns of a model's side tables, counters and histories."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.events.file_replay import FileReplay
from clickforest.pipeline.files import rejects
from clickforest.pipeline.values.arrays import raw_columns
from clickforest.runtime import progress
from clickforest.runtime.threads import cores, in_threads
from clickforest.serving.scorer import Scorer


class SourceReplay:
    """For a scorer from `load_model` whose schema has `events`."""

    def __init__(self, scorer: Scorer) -> None:
        schema, manifest = scorer.schema, scorer.manifest
        assert schema.events and schema.joiner
        self._replay = FileReplay(schema.joiner, schema.events, manifest.labels, manifest.weight)
        self._most_bad, self.has_events = manifest.max_bad_rows, bool(schema.joiner.live)
        self.required = [name for name, own in schema.joiner.own.items() if not own.is_position]
        self.optional = list(schema.joiner.joined_columns)
        if self.has_events:
            self.optional += filter(None, [*manifest.labels.names, manifest.weight])

    def read_events(self, batches: Callable[[], Iterable[files.LazyRows]]) -> None:
        """The first pass over the source."""
        if not self.has_events:
            return

        def add(numbered: tuple[int, files.LazyRows]) -> None:
            number, batch = numbered

            def add_table(table: pa.Table) -> None:
                if len(table):
                    self._replay.add(number, raw_columns(table))

            rejects.sift(batch(), add_table, self._most_bad)

        with progress.stage("Replaying events"):
            list(in_threads(add, enumerate(batches()), cores()))
            self._replay.run()

    def completed(self, number: int, rows: files.ParsedRows) -> tuple[files.ParsedRows, np.ndarray]:
        """The batch of that number without its bad rows, and the places of the others."""

        def complete(table: pa.Table) -> pa.Table:
            columns = self._replay.joined(raw_columns(table))
            return pa.table(columns | self._replay.live_columns(number))

        return rejects.applied(rows, complete, self._most_bad)
