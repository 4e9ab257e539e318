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
from clickforest.repository.repository import ModelRepository
from clickforest.repository.workspace import Workspace, workspace_for
from clickforest.runtime import imports, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.serving import stores
from clickforest.stages.preparing import prepare_records


@dataclass(frozen=True)
class Run:
    job: Job
    workspace: Workspace
    records: Records
    writer: bool
    """False on a training worker that is not the chief."""

    @property
    def folder(self) -> Path:
        return self.workspace.folder


@contextmanager
def prepared(source: JobSource, out: Folder, changes: Changes = ()) -> Iterator[Run]:
    """Holds the folder, with the job's records in it."""
    workspace = workspace_for(out)
    if workspace.url and "TF_CONFIG" in os.environ:
        raise UserError("several machines need a shared folder on a disk as --out, not a URL")
    given, tables = frames.split_off(source, changes, workspace.folder)
    for split in SPLITS:  # a wrong path must not leave a folder behind
        files.expand([path for path in getattr(given.data, split) if path not in tables])
    files.expand([p for table in given.data.tables.values() for p in table.path if p not in tables])
    with _with_local_start(given, workspace) as job:

        def prepare() -> Records:
            # This finishes what a killed command began.
            ModelRepository(workspace.folder, workspace.push).save()
            frames.store(job, tables)
            return prepare_records(job, workspace)

        if "TF_CONFIG" not in os.environ:
            with workspace.held():
                yield Run(job, workspace, prepare(), writer=True)
            return
        # Workers may share the folder. The first to come prepares; then only the chief writes.
        with workspace.held(wait=True):
            records = prepare()
        imports.tensorflow()
        from clickforest.models.training import devices

        devices.agreed(devices.strategy(), 0)
        writer = devices.worker(devices.strategy())[0] == 0
        with workspace.held() if writer else nullcontext():
            yield Run(job, workspace, records, writer)


@contextmanager
def _with_local_start(job: Job, workspace: Workspace) -> Iterator[Job]:
    """The job, with a mirror in place of its warm start's URL."""
    start = job.train.warm_start
    if start is None or not storage.is_remote(start):
        yield job
        return
    is_own = start == workspace.url
    mirror = (
        nullcontext(workspace.folder) if is_own else stores.opened(start, ["network", "forest"])
    )
    with mirror as folder:
        train = job.train.model_copy(update={"warm_start": str(folder)})
        yield job.model_copy(update={"train": train})
