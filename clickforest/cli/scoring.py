"""The commands that score rows."""

import sys
from typing import Annotated

import typer

import clickforest
from clickforest.cli.arguments import Engine, File, Files, Images, Run, SkipLines


def predict(
    directory: Run,
    files: Files,
    out: Annotated[
        str, typer.Option(help="A CSV file with one score per row, in order.")
    ] = "scores.csv",
    engine: Engine = "forest",
    images: Images = None,
    skip_lines: SkipLines = None,
    beam: Annotated[list[str] | None, typer.Option(help="A Beam pipeline option.")] = None,
    scratch: Annotated[str | None, typer.Option(help="A folder that Beam's workers share.")] = None,
) -> None:
    """Score the rows of files."""
    from clickforest.pipeline.runner import BeamSettings
    from clickforest.scoring.prediction import write_scores
    from clickforest.scoring.sources import SourceReader
    from clickforest.serving import loading, stores

    with stores.opened(directory, [engine]) as folder:
        reading = SourceReader(loading.load_model(folder, engine), files, images, skip_lines)
        count = write_scores(reading, BeamSettings(options=beam or [], scratch=scratch), out)
    print(f"Wrote {count:,} scores to {out}", file=sys.stderr)


def serve(
    directory: Run,
    port: int = 8501,
    engine: Engine = "forest",
    name: Annotated[str, typer.Option(help="The model's name in URLs.")] = "model",
    host: str = "127.0.0.1",
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one per core.")] = None,
    shadow: Annotated[
        str | None,
        typer.Option(help="Also score with this held version, or with the newest: `held`."),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(help="For observed events: a folder, or a Valkey URL. By default DIR/state."),
    ] = None,
    writes: Annotated[
        bool | None,
        typer.Option(help="Take :observe and :update_table. By default only on 127.0.0.1."),
    ] = None,
) -> None:
    """Serve the newest version over HTTP, and swap in new ones as they appear."""
    choice = int(shadow) if shadow and shadow.isdecimal() else shadow
    clickforest.serve(
        directory,
        engine=engine,
        host=host,
        port=port,
        name=name,
        workers=workers,
        shadow=choice,
        state=state,
        writes=writes,
    )


def bench(
    directory: Run,
    file: File,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="By default 1, 100 and 10,000.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(help="For bench.json and bench.png; by default DIR.")
    ] = None,
    skip_lines: SkipLines = None,
) -> None:
    """Measure each engine's latency on your own rows."""
    from clickforest.cli.terminal import show

    batches = batch or (1, 100, 10_000)
    results = clickforest.bench(directory, file, batches, out or directory, skip_lines=skip_lines)
    forms = {"batch": ",", "p50_us": ",.1f", "p99_us": ",.1f", "rows_per_second": ",.0f"}
    rows = [[r["engine"], *(format(r[key], form) for key, form in forms.items())] for r in results]
    show(["engine", "rows per call", "p50 µs", "p99 µs", "rows a second"], rows)
    print(f"Wrote the figures to {out or directory}", file=sys.stderr)
