"""The commands `init`, `schema`, `run`, `prepare`, `train`, `forest`, `simulate` and `demo`."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import clickforest
from clickforest.cli.arguments import File, Job, Out, Set
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

if TYPE_CHECKING:
    from clickforest.summary import Summary

_NOT_PUBLISHED = 3
"""The exit status of a run whose version was held back or rolled back; an error gives 1."""


def _show(summary: "Summary", out: str) -> None:
    from clickforest.cli import views
    from clickforest.runtime import progress

    views.summary(summary)
    if summary["reason"]:
        number = summary["version"]
        command = shlex.join(["clickforest", "promote", out, str(number)])
        progress.say(f"Version {number} is not published: {summary['reason']}.")
        progress.say(f"To serve it all the same: {command}")
        raise typer.Exit(_NOT_PUBLISHED)


def init(
    file: File,
    label: Annotated[
        list[str],
        typer.Option(help="A label's name or, with no header, its place. It may be repeated."),
    ],
    columns: Annotated[
        str, typer.Option(help="Names, with commas, for a file with no header.")
    ] = "",
    encoding: str = "utf-8",
    table: Annotated[
        list[str] | None, typer.Option(help="A side table's file, such as users or items.")
    ] = None,
) -> None:
    """Print a job file for a log."""
    names = [name.strip() for name in columns.split(",")] if columns else None
    text = clickforest.init(file, label, columns=names, encoding=encoding, tables=table or ())
    sys.stdout.buffer.write(text.encode())


def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    print(json.dumps(clickforest.json_schema(), indent=1))


def run(job: Job, out: Out, changes: Set = None) -> None:
    """Prepare, train, export and report, skipping what is up to date."""
    _show(clickforest.run(job, out, changes or ()), out)


def prepare(job: Job, out: Out, changes: Set = None) -> None:
    """Fit the features and write records."""
    clickforest.prepare(job, out, changes or ())


def train(job: Job, out: Out, changes: Set = None) -> None:
    """Train the network and export its SavedModel."""
    _show(clickforest.train(job, out, changes or ()), out)


def forest(job: Job, out: Out, changes: Set = None) -> None:
    """Fit the forest on the network's embeddings."""
    _show(clickforest.forest(job, out, changes or ()), out)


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
    if storage.local(out, "--out").exists() and not force:
        raise UserError(f"{out} exists; choose another --out, or add --force")
    clickforest.simulate(out, rows, seed, kind)
    print(f"Wrote {rows:,} simulated rows to {out}", file=sys.stderr)


def demo(out: Path = Path("clickforest-demo"), rows: int = 150_000) -> None:
    """Run the whole job on a simulated log."""
    from clickforest.cli import views
    from clickforest.cli.terminal import show
    from clickforest.simulation import demo as demonstration

    storage.local(out, "--out")
    views.summary(*demonstration.demo(out, rows))
    figures = demonstration.events_demo(out / "events", max(rows // 4, 1))
    lines = [[name, f"{auc:.4f}"] for name, auc in figures.items()]
    show(["forest", "AUC"], lines, "The next week of a simulated log whose items last hours")
    print(f"The report is {out / 'run' / 'report.html'}, and the job file {out / 'job.yaml'}.")
