"""`Run`: a job with the folder that it has locked, which every stage takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from clickforest.job import Changes, Job, JobSource, frames
from clickforest.pipeline import files
from clickforest.pipeline.log import SPLITS
from clickforest.pipeline.stored.records import Records
from clickforest.repository.lock import claimed
from clickforest.repository.repository import ModelRepository
from clickforest.runtime import imports
from clickforest.runtime.storage import Folder
from clickforest.stages.preparing import prepare_records


@dataclass(frozen=True)
class Run:
    job: Job
    folder: Path
    records: Records
    writer: bool
    """False on a training worker that is not the chief."""


@contextmanager
def prepared(source: JobSource, out: Folder, changes: Changes = ()) -> Iterator[Run]:
    """Holds the folder, with the job's records in it."""
    folder = Path(out)
    job, tables = frames.split_off(source, changes, folder)
    for split in SPLITS:  # a wrong path must not leave a folder behind
        files.expand([path for path in getattr(job.data, split) if path not in tables])

    def prepare() -> Records:
        ModelRepository(folder).save()  # finishes what a killed command began
        frames.store(job, tables)
        return prepare_records(job, folder)

    if "TF_CONFIG" not in os.environ:
        with claimed(folder):
            yield Run(job, folder, prepare(), writer=True)
        return
    # Workers may share the folder. The first to come prepares; then only the chief writes.
    with claimed(folder, wait=True):
        records = prepare()
    imports.tensorflow()
    from clickforest.models.training import devices

    devices.agreed(devices.strategy(), 0)
    writer = devices.worker(devices.strategy())[0] == 0
    with claimed(folder) if writer else nullcontext():
        yield Run(job, folder, records, writer)
