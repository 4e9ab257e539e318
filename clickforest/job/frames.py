"""DataFrames given in place of files. They are written as Parquet, which Beam can read."""

import io
import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from clickforest.job.reading import Changes, JobSource, read_entries, validate
from clickforest.job.sections import Job
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import Set
from clickforest.pipeline.log import SPLITS
from clickforest.runtime import atomic
from clickforest.runtime.errors import UserError
from clickforest.serving import tables


def split_off(source: JobSource, changes: Changes, out: Path) -> tuple[Job, dict[str, tables.Rows]]:
    """A job that names files in the run's folder, and the tables that belong in those files."""
    entries = read_entries(source, changes)
    frames = {}
    data = entries.get("data")
    if isinstance(data, dict):
        for split in SPLITS:
            if tables.is_table(data.get(split)):
                path = str(out.resolve() / "inputs" / f"{split}.parquet")
                frames[path] = data[split]
                entries["data"] = {"images": os.getcwd(), **entries["data"], split: path}
        given = data.get("tables")
        for number, table in enumerate(given.values() if isinstance(given, dict) else ()):
            if isinstance(table, dict) and tables.is_table(table.get("path")):
                path = str(out.resolve() / "inputs" / "tables" / f"{number}.parquet")
                frames[path], table["path"] = table["path"], path
    return validate(entries, source), frames


def store(job: Job, frames: dict[str, tables.Rows]) -> None:
    """An unchanged table leaves its file alone, so that later stages stay up to date."""
    if not frames:
        return
    from pyarrow import parquet

    # The version in service may read columns that the job no longer has, and the gate scores it.
    earlier: set[str] = set()
    for stored in Path(next(iter(frames))).parent.glob("*.parquet"):
        with suppress(pa.ArrowInvalid):
            earlier.update(parquet.read_schema(stored).names)
    for path, frame in frames.items():
        # With side tables, it takes the files to tell which of them has which column.
        names = tables.present(frame, job.named_columns()) if job.data.tables else job.columns()
        wanted = {name: job.features.get(name) or Feature(kind="", name=name) for name in names}
        columns = tables.columns_of(frame, wanted)
        for name in sorted(earlier - wanted.keys()):
            with suppress(UserError):
                columns |= tables.columns_of(frame, {name: Set(name=name)})
        sink = io.BytesIO()
        parquet.write_table(pa.table(columns), sink, row_group_size=65_536)
        atomic.replace_file(Path(path), sink.getvalue())
