"""The stages of a job, in order. Each is skipped if its inputs have not changed."""

import inspect
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickforest.job import Auto, Changes, Job, JobSource, frames
from clickforest.models.registry import models
from clickforest.pipeline import files, progress, quiet, storage
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.errors import UserError
from clickforest.pipeline.log import SPLITS, Log
from clickforest.pipeline.prepare import prepare
from clickforest.pipeline.prepare.notes import column_notes
from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records
from clickforest.serving import versions
from clickforest.stages import publish
from clickforest.stages.folder import claimed, key_of

if TYPE_CHECKING:
    from clickforest.models.teacher import Teacher


class Run:
    """One job in one folder, which the caller holds."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder = job, folder
        self.writer = True
        """False on a training worker that is not the chief."""

    @classmethod
    @contextmanager
    def open(
        cls, source: JobSource, out: str | os.PathLike[str], changes: Changes = ()
    ) -> Iterator["Run"]:
        folder = Path(out)
        job, tables = frames.split_off(source, changes, folder)
        for split in SPLITS:  # a wrong path must not leave a folder behind
            files.expand([path for path in getattr(job.data, split) if path not in tables])
        run = cls(job, folder)
        if "TF_CONFIG" in os.environ:
            # Workers may share the folder. The first to come prepares; then only the chief writes.
            with claimed(folder, wait=True):
                frames.store(job, tables)
                _ = run.records
            quiet.tensorflow()
            from clickforest.models.training import devices

            devices.agreed(devices.strategy(), 0)
            run.writer = devices.worker(devices.strategy())[0] == 0
        with claimed(folder) if run.writer else nullcontext():
            frames.store(job, tables)
            yield run

    @cached_property
    def earlier(self) -> Path | None:
        """The network to start from. A run's own folder has none on the first day."""
        if (source := self.job.train.warm_start) is None:
            return None
        if (network := Path(source) / "network").exists():
            return network
        if not self._is_own(source):
            raise UserError(f"train.warm_start: {source} holds no trained network")
        return None

    def _is_own(self, source: str) -> bool:
        return Path(source).resolve() == self.folder.resolve()

    def _start_key(self) -> str | None:
        """The own folder's network changes with each run, and must not make that run stale."""
        source = self.job.train.warm_start
        if source is None or self._is_own(source) or self.earlier is None:
            return source and "own"
        return key_of(manifest.read(self.earlier, "network", verify=False)["files"])

    @cached_property
    def records(self) -> Records:
        """The prepare stage."""
        job, target = self.job, self.folder / "records"
        described = job.model_dump(include=set(Log.model_fields) - {"seed"})
        stamps = storage.stamps(path for _, path in job.data.files())
        key = key_of(described, stamps, self._start_key())
        facts = manifest.fresh(target, "records", key)
        # A rejected picture has no stamp, and may have been mended.
        has_pictures = any(feature.form == "image" for feature in job.features.values())
        if (
            facts is None
            or storage.stamps(facts["images"]) != facts["images"]
            or (has_pictures and facts["rejected"])
        ):
            log, previous = {name: getattr(job, name) for name in Log.model_fields}, None
            if self.earlier:
                label = manifest.read(self.earlier, "network")["label"]
                previous = Schema.load(self.earlier / "schema")
                if not (job.positive or job.negative):  # which word is the rarer may have changed
                    log |= {side: label[side] for side in ("positive", "negative")}
            prepare(Log.model_construct(**log), target, job.beam, {"key": key}, previous)
        records = Records(target)
        sizes = ", ".join(f"{count:,} {split}" for split, count in records.rows.items())
        progress.say(f"Records: {sizes} rows")
        self.notes = column_notes(records)
        for note in self.notes:
            progress.say(f"Note: {note}")
        return records

    @cached_property
    def records_key(self) -> str:
        """Of their content, so that touching a file does not train the network again."""
        return key_of({k: v for k, v in self.records.facts.items() if k not in ("key", "images")})

    @cached_property
    def network_key(self) -> str:
        job, code = self.job, ""
        if not isinstance(job.model, Auto):
            with suppress(OSError, TypeError):
                code = inspect.getsource(models()[job.model.name].build)
        options = job.train.model_dump(
            exclude_unset=True, exclude={"checkpoint_seconds", "tensorboard", "warm_start"}
        )
        towers = [
            os.path.join(getattr(f, "tower", ""), "model.safetensors")
            for f in job.features.values()
        ]
        outside = [
            code,
            [Path(p).read_text() for p in job.plugins],
            storage.stamps(filter(os.path.isabs, towers)),
        ]
        return key_of(
            self.records_key, job.model.model_dump(), options, job.seed, outside, self._start_key()
        )

    def train(self) -> bool:
        """Makes network/, and gives False if the one already there is to be kept instead."""
        target = self.folder / "network"
        fresh = manifest.fresh(target, "network", self.network_key) is not None
        if fresh and "TF_CONFIG" not in os.environ:
            return True
        quiet.tensorflow()
        from clickforest.stages import training

        kept = training.train(self, target, fresh)
        if self.writer:
            shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
        return kept and self.writer

    @cached_property
    def teacher(self) -> "Teacher":
        quiet.tensorflow()
        from clickforest.models.teacher import Teacher
        from clickforest.models.trained import Trained

        return Teacher(Trained.load(self.folder / "network"), self.records)

    def version_key(self, engine: str) -> str:
        network = manifest.read(self.folder / "network", "network", verify=False)
        options = self.job.forest.model_dump() if engine == "forest" else None
        return key_of(network["key"], network["files"], options)

    def export(self, engine: str) -> None:
        """Publishes a version of the engine, unless the newest one comes from this network."""
        key = self.version_key(engine)
        if manifest.fresh(versions.latest(self.folder, engine), "version", key) is None:
            {"forest": publish.forest, "savedmodel": publish.savedmodel}[engine](self, key)

    def summary(self) -> dict[str, Any]:
        """metrics.json, brought up to date with the newest versions."""
        engines = {}
        for engine in reversed(versions.ENGINES):
            if folder := versions.latest(self.folder, engine):
                facts = manifest.read(folder, "version", verify=False)
                engines[engine] = {"version": int(folder.name), **facts["metrics"]}
        network = manifest.read(self.folder / "network", "network", verify=False)
        summary = {
            "model": " + ".join(member["model"]["name"] for member in network["members"]),
            "task": self.job.task,
            "rows": self.records.rows | {"rejected": self.records.facts["rejected"]},
            "training_seconds": sum(member["seconds"] for member in network["members"]),
            "engines": engines,
            "notes": self.notes,
        }
        with storage.create(str(self.folder / "metrics.json")) as file:
            file.write(json.dumps(summary, indent=1).encode())
        return summary
