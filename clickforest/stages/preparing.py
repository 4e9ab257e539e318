"""The prepare stage of a run."""

from pathlib import Path

import numpy as np

from clickforest.job import Job
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare import prepare
from clickforest.pipeline.prepare.notes import column_notes
from clickforest.pipeline.stored import shards
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.stored.mirror import shown
from clickforest.pipeline.stored.records import Records, RecordsManifest, shard_name
from clickforest.repository.workspace import RemoteWorkspace, Workspace
from clickforest.runtime import progress, storage
from clickforest.runtime.errors import UserError
from clickforest.stages import keys


def prepare_records(job: Job, workspace: Workspace) -> Records:
    """Writes the run's records, unless they are up to date."""
    target, key = workspace.folder / "records", keys.log_key(job, workspace.folder)
    if isinstance(workspace, RemoteWorkspace):
        _prepare_in_store(job, workspace, target, key)
    elif not _up_to_date(job, target, key):
        _write(job, workspace.folder, target, key)
    records = Records(target)
    sizes = ", ".join(f"{count:,} {split}" for split, count in records.rows.items())
    progress.say(f"Records: {sizes} rows")
    for note in column_notes(records):
        progress.say(f"Note: {shown(note)}")
    return records


def _prepare_in_store(job: Job, workspace: RemoteWorkspace, target: Path, key: str) -> None:
    url = f"{workspace.url}/{target.name}"
    if job.beam.options and not job.beam.scratch:  # a runner's workers cannot reach the mirror
        beam = job.beam.model_copy(update={"scratch": workspace.scratch})
        job = job.model_copy(update={"beam": beam})
    if not _up_to_date(job, target, key):
        location = shards.new_location(url)
        try:
            _write(job, workspace.folder, target, key, location)
        except UserError:
            storage.remove_tree(location)
            raise
        workspace.push()
    shards.remove_stale(target, url)


def _has_shards(records: Records) -> bool:
    """The manifest lists only those that were written into the folder."""
    sizes = records.shards.sizes()
    for split, index in records.index.items():
        shard, end = index[:, 0], index[:, 1] + index[:, 2]
        last_blocks = np.flatnonzero(np.diff(shard, append=-1))
        if any(sizes.get(shard_name(split, shard[at])) != end[at] for at in last_blocks):
            return False
    return records.refit is None or _has_shards(records.refit)


def _up_to_date(job: Job, target: Path, key: str) -> bool:
    manifest = RecordsManifest.fresh(target, key)
    if manifest is None or storage.stamps(manifest.images) != manifest.images:
        return False
    if not _has_shards(Records(target)):
        return False
    # A rejected picture has no stamp, and may have been mended.
    has_pictures = any(feature.holds_images for feature in job.features.values())
    return not (has_pictures and manifest.rejected)


def _write(job: Job, folder: Path, target: Path, key: str, location: str | None = None) -> None:
    log = {name: getattr(job, name) for name in Log.model_fields}
    start, previous, learned = keys.starting_network(job, folder), None, None
    if start:
        manifest = NetworkManifest.read(start)
        label = manifest.label
        previous, learned = Schema.load(start / "schema"), LearnedRows.load(start)
        if not (job.positive or job.negative):  # which word is the rarer may have changed
            log |= {"positive": label.positive, "negative": label.negative}
        log["labels"] = labels = dict(job.labels)
        for other in (other.label for other in manifest.others):
            if (own := labels.get(other.column)) and not (own.positive or own.negative):
                words = {"positive": other.positive, "negative": other.negative}
                labels[other.column] = own.model_copy(update=words)
    elif job.time:
        # If rows that the version in service has learned were split off, it would be the fresher
        # of the two models that the gate compares.
        learned = LearnedRows.load(folder / "network")
    prepare(Log.model_construct(**log), target, job.beam, key, previous, learned, shards=location)
