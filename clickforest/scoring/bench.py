"""`bench`: each engine's latency on the user's own rows."""

import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clickforest.charts import Axis, Chart, Series
from clickforest.runtime import progress, storage
from clickforest.runtime.errors import UserError
from clickforest.runtime.storage import Folder
from clickforest.scoring.sources import Source, first_rows
from clickforest.serving import latency, loading, locations, tables, versions
from clickforest.serving.fields import Row
from clickforest.serving.live.places import MEMORY
from clickforest.serving.manifest import VersionManifest
from clickforest.serving.stores import accepts_url

Timing = dict[str, Any]
"""The engine, the batch size, and what `latency.measure` gives."""


@accepts_url(*versions.ENGINES)
def bench(
    directory: Folder,
    source: Source,
    batches: Sequence[int] = (1, 100, 10_000),
    out: Folder | None = None,
    *,
    skip_lines: int | None = None,
) -> list[Timing]:
    """Each engine's latency at each batch size. `out` gets bench.json and bench.png.

    The forest-only install leaves out the SavedModel and the picture.
    """
    results = []
    engines = [engine for engine in versions.ENGINES if versions.versions(Path(directory), engine)]
    if engines == list(versions.ENGINES) and not importlib.util.find_spec("tensorflow"):
        progress.say("Note: the SavedModel is left out, since TensorFlow is not installed")
        engines = ["forest"]
    for engine in engines or [_engine_of(Path(directory))]:
        scorer = loading.with_state(loading.load_model(Path(directory), engine), MEMORY)
        decodes_images = engine != "forest" and scorer.schema.has_images
        sizes = [size for size in batches if size <= 100 or not decodes_images]
        rows: Sequence[Row]
        if tables.is_table(source):
            columns = tables.columns_of(source[: max(*batches, 1000)], scorer.required)
            rows = tables.as_dicts(columns, scorer.required)
        else:
            rows = first_rows(scorer, source, max(*sizes, 200), skip_lines=skip_lines)
        if not rows:
            raise UserError("there are no rows to time")
        for batch in sizes:
            timing = latency.measure(scorer, rows, batch, 0.5)
            results.append({"engine": engine, "batch": batch, **timing})
    if out is not None:
        with storage.create(os.path.join(out, "bench.json")) as file:
            file.write(json.dumps(results, indent=1).encode())
        if importlib.util.find_spec("PIL"):
            _plot(results, os.path.join(out, "bench.png"))
        else:
            progress.say("Note: bench.png is left out, since Pillow is not installed")
    return results


def _engine_of(folder: Path) -> str:
    """For a version's own folder or an engine's."""
    if locations.is_version(folder):
        return VersionManifest.read(folder, verify=False).engine
    return folder.name if folder.name in versions.ENGINES else "forest"


def _plot(results: list[Timing], path: str) -> None:
    series = []
    for engine in dict.fromkeys(result["engine"] for result in results):
        own = [result for result in results if result["engine"] == engine]
        batch, p50, p99 = ([result[key] for result in own] for key in ("batch", "p50_us", "p99_us"))
        series += [Series(f"{engine} p50", batch, p50), Series(f"{engine} p99", batch, p99)]
    axes = Axis("rows per call", log=True), Axis("microseconds per call", log=True)
    with storage.create(path) as file:
        Chart("", "", *axes, *series).png(file)
