"""The one-file HTML report of a run."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clickforest.models.manifest import NetworkManifest
from clickforest.pipeline.stored import manifest
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import progress, storage


def write_report(
    target: Path, records: Records, network: Path, forest: Path, summary: Mapping[str, Any]
) -> bool:
    """False if the report there was made from the same things. It needs no TensorFlow.

    `network` and `forest` are those that were measured on the records' held-out rows.
    """
    described = NetworkManifest.read(network, verify=False)
    design = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.*"))]
    last_line = f"<!-- {manifest.key_of(summary, described.model_dump(), design)} -->\n".encode()
    with suppress(FileNotFoundError):
        if target.read_bytes().endswith(last_line):
            return False
    from clickforest.report.page import render

    with progress.stage("Writing the report"), storage.create(str(target)) as file:
        file.write(render(records, described, forest, summary).encode() + b"\n" + last_line)
    return True
