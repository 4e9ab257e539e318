"""DataFrames given in place of files. They are written as Parquet, which Beam can read."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickforest.job.reading import Changes, JobSource, read_entries, validate
from clickforest.job.sections import Job
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import Set
from clickforest.pipeline.log import SPLITS
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError
from clickforest.serving import tables


def split_off(source: JobSource, changes: Changes, out: Path) -> tuple[Job, dict[str, Any]]:
    """A job that names files in the run's folder, and the tables that belong in those files."""
    entries, frames = read_entries(source, changes), {}
    data = entries.get("data")
    for split in SPLITS if isinstance(data, dict) else ():
        if tables.is_table(frame := data.get(split)):  # type: ignore[union-attr]
            frames[path := str(out.resolve() / "inputs" / f"{split}.parquet")] = frame
            entries["data"] = {"images": os.getcwd(), **entries["data"], split: path}
    return validate(entries, source), frames


def store(job: Job, frames: dict[str, Any]) -> None:
    """An unchanged table leaves its file alone, so that later stages stay up to date."""
    wanted = {name: job.features.get(name) or Feature(kind="", name=name) for name in job.columns()}
    if not frames:
        return
    from pyarrow import parquet

    # The version in service may read columns that the job no longer has, and the gate scores it.
    earlier: set[str] = set()
    for stored in Path(next(iter(frames))).parent.glob("*.parquet"):
        with suppress(pa.ArrowInvalid):
            earlier.update(parquet.read_schema(stored).names)
    for path, frame in frames.items():
        columns = tables.columns_of(frame, wanted)
        for name in sorted(earlier - wanted.keys()):
            with suppress(UserError):
                columns |= tables.columns_of(frame, {name: Set(name=name)})
        sink = pa.BufferOutputStream()
        parquet.write_table(pa.table(columns), sink, row_group_size=65_536)
        data = sink.getvalue()
        if os.path.exists(path):
            with open(path, "rb") as file:
                if hashlib.file_digest(file, "sha256").digest() == hashlib.sha256(data).digest():
                    continue
        with storage.create(path) as out:
            out.write(data)
