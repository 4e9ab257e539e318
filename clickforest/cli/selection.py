"""The commands that choose a model and its settings."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickforest.cli.arguments import Job, Set
from clickforest.pipeline.measures.task import TASKS

if TYPE_CHECKING:
    from clickforest.selection.comparison import Comparison


def compare(
    job: Job,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="MODEL")] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(help="Such as deepfm,din. By default the job's, and those that auto tries."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A run's folder, to keep the records.")] = None,
    changes: Set = None,
) -> None:
    """Rank models on validation rows, beside a constant, lr and LightGBM."""
    from clickforest.selection import comparison

    # An option takes one word, so the rest of `--models a b c` arrives as arguments.
    names = re.findall(r"[^,\s]+", " ".join([*(models or []), *(more or [])]))
    _show(comparison.compare(job, names, out, changes or ()))


def _show(result: "Comparison") -> None:
    from clickforest.cli.terminal import figure, show

    def span(interval: tuple[float, float] | None, verdict: str) -> str:
        if verdict == "best" or interval is None:
            return ""
        return "{:+.4f} to {:+.4f}".format(*interval)

    task = TASKS[result.task]
    clicks, loss = task.has_classes, task.loss_title
    ranking = ["AUC", "against best", f"relative to {result.baseline}"]
    headers = ["model", loss, "against best", *(ranking if clicks else [])]
    rows = [
        [
            s.model,
            *(figure(s.loss), span(s.loss_gap, s.verdict)),
            *([figure(s.auc), span(s.auc_gap, s.verdict)] if clicks else []),
            *([figure(s.relative_auc, "+z.2%")] if clicks else []),
            f"{s.parameters:,}",
            f"{s.training_seconds:,.1f} s",
            "" if s.latency_us is None else f"{s.latency_us:,.0f} µs",
        ]
        for s in result.standings
    ]
    show([*headers, "parameters", "training", "one row"], rows, f"{result.rows:,} validation rows")
    for line in verdicts(result):
        print(line)
    print(
        f"Intervals are 95%, from a paired bootstrap over {result.resampled}, for one seed.\n"
        "One row is the bare model on an encoded row, from Python; `bench` times what is served."
    )


def verdicts(result: "Comparison") -> list[str]:
    best, *others = result.standings
    tied, worse = ([s.model for s in others if s.verdict == v] for v in ("noise", "worse"))
    lines = [f"{best.model} has the lowest loss."]
    if tied:
        lines.append(f"Its lead over {', '.join(tied)} is within noise.")
    if worse:
        lines.append(f"It is clearly better than {', '.join(worse)}.")
    if "constant" not in worse:
        lines.append("No model clearly beats a constant on these rows.")
    if TASKS[result.task].has_classes and best.auc is None:
        lines.append("The validation rows have only one class, so this ranking says little.")
    return lines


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
    from clickforest.selection import tuning

    result = tuning.tune(job, out, minutes, trials, changes or ())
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
