"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import clickforest
from clickforest.analysis import commands as analysis
from clickforest.arguments import Engine, File, Files, Images, Job, Out, Run, Set
from clickforest.pipeline.errors import UserError
from clickforest.selection import commands as selection

app = typer.Typer(
    help=clickforest.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show(summary: dict[str, object]) -> None:
    from clickforest.terminal import show_summary

    show_summary(summary)


@app.command()
def init(
    file: File,
    label: Annotated[str, typer.Option(help="The label's name or, with no header, its position.")],
    columns: Annotated[
        str, typer.Option(help="Names, with commas, for a file with no header.")
    ] = "",
    encoding: str = "utf-8",
) -> None:
    """Print a job file for a log."""
    names = [name.strip() for name in columns.split(",")] if columns else None
    sys.stdout.buffer.write(
        clickforest.init(file, label, columns=names, encoding=encoding).encode()
    )


@app.command()
def run(job: Job, out: Out, changes: Set = None) -> None:
    """Prepare, train, export and report, skipping what is up to date."""
    _show(clickforest.run(job, out, changes or ()))


@app.command()
def prepare(job: Job, out: Out, changes: Set = None) -> None:
    """Fit the features and write records."""
    clickforest.prepare(job, out, changes or ())


@app.command()
def train(job: Job, out: Out, changes: Set = None) -> None:
    """Train the network and export its SavedModel."""
    _show(clickforest.train(job, out, changes or ()))


@app.command()
def forest(job: Job, out: Out, changes: Set = None) -> None:
    """Fit the forest on the network's embeddings."""
    _show(clickforest.forest(job, out, changes or ()))


@app.command()
def predict(
    directory: Run,
    files: Files,
    out: Annotated[
        str, typer.Option(help="A CSV file with one score per row, in order.")
    ] = "scores.csv",
    engine: Engine = "forest",
    images: Images = None,
    beam: Annotated[list[str] | None, typer.Option(help="A Beam pipeline option.")] = None,
    scratch: Annotated[str | None, typer.Option(help="A folder that Beam's workers share.")] = None,
) -> None:
    """Score the rows of files."""
    from clickforest import scoring
    from clickforest.pipeline.runner import BeamSettings

    settings = BeamSettings(options=beam or [], scratch=scratch)
    pieces = scoring.score_files(clickforest.load(directory, engine), files, settings, images)
    print(f"Wrote {scoring.write_scores(pieces, out, files):,} scores to {out}", file=sys.stderr)


@app.command()
def serve(
    directory: Run,
    port: int = 8501,
    engine: Engine = "forest",
    name: Annotated[str, typer.Option(help="The model's name in URLs.")] = "model",
    host: str = "127.0.0.1",
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one per core.")] = None,
) -> None:
    """Serve the newest version over HTTP, and swap in new ones as they appear."""
    clickforest.serve(directory, engine=engine, host=host, port=port, name=name, workers=workers)


@app.command()
def bench(
    directory: Run,
    file: File,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="By default 1, 100 and 10,000.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="For bench.json and bench.png; by default DIR.")
    ] = None,
) -> None:
    """Measure each engine's latency on your own rows."""
    from clickforest.terminal import show

    results = clickforest.bench(directory, file, batch or (1, 100, 10_000), out or directory)
    forms = {
        "engine": "",
        "batch": ",",
        "p50_us": ",.1f",
        "p99_us": ",.1f",
        "rows_per_second": ",.0f",
    }
    rows = [[format(result[key], form) for key, form in forms.items()] for result in results]
    show(["engine", "rows per call", "p50 µs", "p99 µs", "rows a second"], rows)
    print(f"Wrote bench.json and bench.png to {out or directory}", file=sys.stderr)


@app.command()
def simulate(
    rows: int = 100_000,
    out: Annotated[Path, typer.Option(help="Ending in .csv, .csv.gz or .parquet.")] = Path(
        "clicks.csv"
    ),
    seed: int = 0,
    kind: Annotated[str, typer.Option(help="clicks, histories, text, images or wide.")] = "clicks",
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
) -> None:
    """Write a simulated log, with each row's true probability."""
    if out.exists() and not force:
        raise UserError(f"{out} exists; choose another --out, or add --force")
    print(
        f"Wrote {rows:,} simulated rows to {clickforest.simulate(out, rows, seed, kind)}",
        file=sys.stderr,
    )


@app.command()
def demo(out: Path = Path("clickforest-demo"), rows: int = 150_000) -> None:
    """Run the whole job on a simulated log."""
    from clickforest import demonstration, terminal

    terminal.show_summary(*demonstration.demo(out, rows))
    print(f"The report is {out / 'run' / 'report.html'}, and the job file {out / 'job.yaml'}.")


@app.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    print(json.dumps(clickforest.json_schema(), indent=1))


for command in (*selection.COMMANDS, *analysis.COMMANDS):
    app.command()(command)


def _fail(message: str, status: int) -> None:
    from clickforest.pipeline.progress import printable

    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    os._exit(status)  # without waiting for Beam's threads to finish their tasks


def main() -> None:
    try:
        app()
    except UserError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        _fail("out of memory; lower `width`, `max_size`, `hash_buckets` or `forest.max_rows`", 1)
    except SystemExit as stop:
        if stop.code == 130:
            _fail("interrupted", 130)
        raise
