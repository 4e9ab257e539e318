"""Finds the counts that a warm start's forest goes on from."""

from contextlib import suppress
from pathlib import Path

from clickforest.job import Job
from clickforest.pipeline.counting.carry import carried
from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.counting.totals import Counts
from clickforest.pipeline.encoding import remap
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.label_set import label_folder
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError
from clickforest.serving.locations import version_folders
from clickforest.serving.manifest import CountedLogs, VersionManifest

_REMEMBERED_DIGESTS = 60


class EarlierCounts:
    """Those of the newest published forest that has not counted today's rows.

    A log that overlaps the one before, such as a sliding window, is counted on its own. Its old
    rows would otherwise count twice, and see their own labels.
    """

    def __init__(self, job: Job, records: Records) -> None:
        self._records = records
        self._found: tuple[Path, CountedLogs] | None = None
        if not (job.train.warm_start and records.manifest.all_new):
            return
        for folder in version_folders(Path(job.train.warm_start), "forest").values():
            with suppress(UserError):  # a damaged version
                manifest, number = VersionManifest.read(folder), records.label_number
                is_same = len(manifest.labels) == len(records.labels)
                logs = [manifest.counts, *manifest.other_counts][number] if is_same else None
                if logs and records.manifest.rows_digest in logs.digests:
                    continue
                if logs and remap.extends(records.schema, Schema.load(folder / "schema")):
                    self._found = label_folder(folder, number), logs
                return

    def __call__(self) -> Counts | None:
        if self._found is None:
            return None
        (folder, logs), records = self._found, self._records
        then = Smoothing(records.task, logs.mean, logs.deviation)
        table = CountTable.load(folder, records.schema)
        return carried(
            table,
            then,
            logs.rows,
            Smoothing.of(records),
            round(records.rows["train"] * records.share_of_rows),
        )

    def with_today(self, rows: float) -> CountedLogs:
        """Describes today's counts, which weigh as much as so many rows."""
        today = self._records.manifest
        digests = [today.rows_digest, *(self._found[1].digests if self._found else ())]
        return CountedLogs(
            mean=today.mean,
            deviation=today.deviation,
            rows=rows,
            digests=digests[:_REMEMBERED_DIGESTS],
        )
