"""Tables on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clickforest.pipeline.measures.metrics import TITLES
from clickforest.pipeline.measures.task import TASKS
from clickforest.runtime.progress import printable


def figure(value: float | None, form: str = ".4f") -> str:
    return "undefined" if value is None else format(value, form)


def show(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """The first column is text, and the others are aligned as numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, header in enumerate(headers):
        table.add_column(Text(printable(header)), justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(Text(f"\n{printable(title)}"), soft_wrap=True)
    console.print(table)


def show_summary(summary: Mapping[str, Any], best: Mapping[str, Any] | None = None) -> None:
    if not summary["engines"]:
        return
    split = "test" if all("test" in engine for engine in summary["engines"].values()) else "valid"
    shown = TASKS[summary["task"]].main_metrics
    measured = [engine[split] for engine in summary["engines"].values()]
    keys = [key for key in shown if all(key in figures for figures in measured)]
    rows = [
        [name, *(figure(engine[split][key]) for key in keys), f"{engine['latency_us']:,.1f} µs"]
        for name, engine in summary["engines"].items()
    ]
    if best:
        rows.append(["best possible", *(figure(best[key]) for key in keys), ""])
    title = (
        f"{summary['model']} on {measured[0]['rows']:,} {'simulated ' if best else ''}{split} rows"
    )
    if summary["refit"]:
        title += ", before it learned the split-off rows"
    show(["engine", *(TITLES[key] for key in keys), "one row"], rows, title)
