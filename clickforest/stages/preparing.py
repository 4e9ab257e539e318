"""The prepare stage of a run."""

from pathlib import Path

from clickforest.job import Job
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare import prepare
from clickforest.pipeline.prepare.notes import column_notes
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.stored.records import Records, RecordsManifest
from clickforest.runtime import progress, storage
from clickforest.stages import keys


def prepare_records(job: Job, folder: Path) -> Records:
    """Writes the folder's records, unless they are up to date."""
    target, key = folder / "records", keys.log_key(job, folder)
    if not _up_to_date(job, target, key):
        _write(job, folder, target, key)
    records = Records(target)
    sizes = ", ".join(f"{count:,} {split}" for split, count in records.rows.items())
    progress.say(f"Records: {sizes} rows")
    for note in column_notes(records):
        progress.say(f"Note: {note}")
    return records


def _up_to_date(job: Job, target: Path, key: str) -> bool:
    manifest = RecordsManifest.fresh(target, key)
    if manifest is None or storage.stamps(manifest.images) != manifest.images:
        return False
    # A rejected picture has no stamp, and may have been mended.
    has_pictures = any(feature.holds_images for feature in job.features.values())
    return not (has_pictures and manifest.rejected)


def _write(job: Job, folder: Path, target: Path, key: str) -> None:
    log = {name: getattr(job, name) for name in Log.model_fields}
    start, previous, learned = keys.starting_network(job, folder), None, None
    if start:
        label = NetworkManifest.read(start).label
        previous, learned = Schema.load(start / "schema"), LearnedRows.load(start)
        if not (job.positive or job.negative):  # which word is the rarer may have changed
            log |= {"positive": label.positive, "negative": label.negative}
    elif job.time:
        # If rows that the version in service has learned were split off, it would be the fresher
        # of the two models that the gate compares.
        learned = LearnedRows.load(folder / "network")
    prepare(Log.model_construct(**log), target, job.beam, key, previous, learned)
