"""A key for each stage's inputs. A stage whose stored key matches is skipped."""

import inspect
import json
import os
from contextlib import suppress
from pathlib import Path

from clickforest.job import Auto, Job
from clickforest.models.manifest import NetworkManifest
from clickforest.models.registry import models
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.stored import learned, manifest, probe, shards
from clickforest.pipeline.stored.manifest import key_of
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

# These depend on the files' format and names, and change nothing that is learned.
_ABOUT_THE_FILES = (
    "key",
    "checksum",
    "images",
    "repeats",
    "rows_digest",
    "new_share",
    "all_new",
    learned.FILE,
    probe.FILE,
    probe.COLUMNS_FILE,
    shards.FILE,
    manifest.NAME,
)


def starts_from_own_folder(job: Job, folder: Path) -> bool:
    source = job.train.warm_start
    return source is not None and Path(source).resolve() == folder.resolve()


def starting_network(job: Job, folder: Path) -> Path | None:
    """That of a warm start. A run's own folder has none on the first day."""
    if job.train.warm_start is None:
        return None
    network = Path(job.train.warm_start) / "network"
    if network.exists():
        return network
    if not starts_from_own_folder(job, folder):
        raise UserError(f"train.warm_start: {job.train.warm_start} holds no trained network")
    return None


def content_key(network: Path | None) -> str | None:
    if network is None:
        return None
    return key_of(NetworkManifest.read(network, verify=False).files)


def _start_key(job: Job, folder: Path) -> str | None:
    """The own folder's network changes with each run, and must not make that run stale."""
    if starts_from_own_folder(job, folder):
        return "own"
    return content_key(starting_network(job, folder))


def _dumped(job: Job, keys: set[str], unused_data: set[str]) -> dict[str, object]:
    """Without the settings that have no effect."""
    keys = keys if job.keys() else keys - {"delay", "state_mb"}
    keys = keys - {name for name in ("labels", "score") if not getattr(job, name)}
    unused_data = unused_data if job.data.tables else {*unused_data, "tables"}
    return job.model_dump(include=keys, exclude={"data": unused_data})


def log_key(job: Job, folder: Path) -> str:
    """Of the records' inputs."""
    unused = {"seed"}
    if not job.session:
        unused.add("session")
    if job.refit and not (job.time or job.train.warm_start):
        unused.add("refit")
    described = _dumped(job, set(Log.model_fields) - unused, set())
    stamps = storage.stamps([*(path for _, path in job.data.files()), *job.data.table_files()])
    return key_of(described, stamps, _start_key(job, folder))


def records_key(records: Records) -> str:
    """Of their content, so that touching a file does not train the network again."""
    stored = json.loads((records.folder / manifest.NAME).read_bytes())
    content = {name: entry for name, entry in stored.items() if name not in _ABOUT_THE_FILES}
    files = content["files"].items()
    content["files"] = {path: crc for path, crc in files if Path(path).name not in _ABOUT_THE_FILES}
    if shards.FILE in stored["files"]:  # The shards are elsewhere, so it lacks their checksums.
        content["rows_digest"] = stored["rows_digest"]
    return key_of(content)


def network_key(job: Job, folder: Path, records: Records) -> str:
    return _training_key(job, folder, records_key(records))


def request_key(job: Job, folder: Path, records: Records) -> str:
    """Of the job and the log's rows. Unlike the records, it is the same whatever serves."""
    stored = records.manifest
    log = _dumped(job, set(Log.model_fields), {*SPLITS, "images", "tables"})
    beside = ("images-", "schema/events/table-")
    pictures = sorted(crc for path, crc in stored.files.items() if path.startswith(beside))
    return _training_key(
        job, folder, key_of(log, stored.rows_digest or records_key(records), pictures)
    )


def _training_key(job: Job, folder: Path, data_key: str) -> str:
    code = ""
    if not isinstance(job.model, Auto):
        with suppress(OSError, TypeError):
            code = inspect.getsource(models()[job.model.name].build)
    options = job.train.model_dump(
        exclude_unset=True, exclude={"checkpoint_seconds", "tensorboard", "warm_start"}
    )
    weight_files = [
        os.path.join(getattr(feature, "tower", ""), "model.safetensors")
        for feature in job.features.values()
    ]
    plugins = [Path(plugin).read_text() for plugin in job.plugins]
    outside = [code, plugins, storage.stamps(filter(os.path.isabs, weight_files))]
    model, start = job.model.model_dump(), _start_key(job, folder)
    return key_of(data_key, model, options, job.seed, outside, start)


def version_key(job: Job, network: Path, engine: str) -> str:
    stored = NetworkManifest.read(network, verify=False)
    options = job.forest.model_dump() if engine == "forest" else None
    return key_of(stored.key, stored.files, options)
