"""Prints a table on standard output."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clickforest.runtime.progress import printable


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
