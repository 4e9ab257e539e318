"""The one-file HTML report of a run."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickforest.pipeline import progress, storage
from clickforest.pipeline.stored import manifest
from clickforest.stages.folder import key_of

if TYPE_CHECKING:
    from clickforest.stages.run import Run


def write_report(run: "Run", summary: Mapping[str, Any]) -> Path:
    """Writes report.html, unless the one there was made from the same things. No TensorFlow."""
    target, here = run.folder / "report.html", Path(__file__).parent
    network = manifest.read(run.folder / "network", "network", verify=False)
    design = [path.read_bytes() for path in sorted(here.glob("*.*"))]
    key = key_of(summary, run.records_key, network, design)
    last_line = f"<!-- {key} -->\n".encode()
    with suppress(FileNotFoundError):
        if target.read_bytes().endswith(last_line):
            return target
    from clickforest.report.page import render

    with progress.stage("Writing the report"), storage.create(str(target)) as file:
        file.write(render(run, summary, network).encode() + b"\n" + last_line)
    progress.say(f"Wrote {target}")
    return target
