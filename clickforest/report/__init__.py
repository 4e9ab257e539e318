"""The one-file HTML report of a run."""

from contextlib import suppress
from pathlib import Path

from clickforest import charts
from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import progress, storage
from clickforest.summary import Summary


def write_report(
    target: Path, records: Records, network: Path, forest: Path, summary: Summary
) -> bool:
    """False if the report there was made from the same things. It needs no TensorFlow.

    `network` and `forest` are those that were measured on the records' held-out rows.
    """
    described = NetworkManifest.read(network, verify=False)
    sources = [*sorted(Path(__file__).parent.glob("*.*")), Path(charts.__file__)]
    design = [path.read_bytes() for path in sources]
    last_line = f"<!-- {manifest.key_of(summary, described.model_dump(), design)} -->\n".encode()
    with suppress(FileNotFoundError):
        if target.read_bytes().endswith(last_line):
            return False
    from clickforest.report.page import render

    with progress.stage("Writing the report"), storage.create(str(target)) as file:
        file.write(render(records, described, forest, summary).encode() + b"\n" + last_line)
    return True
