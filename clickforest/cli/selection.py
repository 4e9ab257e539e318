"""The commands that choose a model and its settings."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

import clickforest
from clickforest.cli.arguments import Job, Set


def compare(
    job: Job,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="MODEL")] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(help="Such as deepfm,din. By default the job's, and those that auto tries."),
    ] = None,
    out: Annotated[str | None, typer.Option(help="A run's folder, to keep the records.")] = None,
    changes: Set = None,
) -> None:
    """Rank models on validation rows, beside a constant, lr and boosted trees."""
    from clickforest.cli import views

    # An option takes one word, so the rest of `--models a b c` arrives as arguments.
    names = re.findall(r"[^,\s]+", " ".join([*(models or []), *(more or [])]))
    views.comparison(clickforest.compare(job, names, out, changes or ()))


def tune(
    job: Job,
    out: Annotated[
        Path, typer.Option(help="A run's folder, for the records, the study and the best job.")
    ] = Path("clickforest-tuning"),
    minutes: Annotated[float, typer.Option(help="The time to search for.")] = 10,
    trials: Annotated[
        int | None, typer.Option(help="Stop when the study has this many trials.")
    ] = None,
    changes: Set = None,
) -> None:
    """Search the model's settings, and write the best job file. Run it again to go on."""
    from clickforest.cli.terminal import show

    result = clickforest.tune(job, out, minutes, trials, changes or ())
    tried = f"Trials: {result.trials:,}, of which {result.pruned:,} pruned."
    if result.changes:
        show(["setting", "best value"], result.changes.items())
        print(
            f"{tried} The validation loss fell from {result.first_loss:.4f} to {result.loss:.4f}.\n"
            "Those rows chose the settings, so expect less of a gain on new ones."
        )
    else:
        print(f"{tried} None beat the job as it is, whose validation loss is {result.loss:.4f}.")
    print(f"Next: {shlex.join(['clickforest', 'run', str(result.job_file), '--out', str(out)])}")
