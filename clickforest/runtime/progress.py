"""Progress and notes on standard error. Users' text is never markup or a control code."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_QUIET_SECONDS = 30


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


@functools.cache
def console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console().print(printable(text))


@contextmanager
def stage(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Gives `advance(amount, status="")`. A terminal gets a bar, and a log file a line at times."""
    from rich import progress as rich

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TimeElapsedColumn(),
        rich.TextColumn("{task.fields[status]}", markup=False),
    )
    live = console().is_terminal
    with rich.Progress(*columns, console=console(), transient=True, disable=not live) as bar:
        task = bar.add_task(printable(title), total=total, status="")
        said = time.monotonic()

        def advance(amount: float, status: str = "") -> None:
            nonlocal said
            bar.update(task, advance=amount, **({"status": status} if status else {}))  # type: ignore[arg-type]
            if not live and time.monotonic() - said > _QUIET_SECONDS:
                said = time.monotonic()
                state = bar.tasks[0]
                share = f" {state.percentage:.0f}%" if total else ""
                say(f"{title}:{share} {state.fields['status']}")

        yield advance


@contextmanager
def polling(title: str, total: int, finished: Callable[[], int]) -> Iterator[None]:
    """A stage whose work goes on elsewhere."""
    over = threading.Event()
    with stage(title, total) as advance:

        def watch() -> None:
            seen = 0
            while not over.wait(1):
                now = finished()
                advance(now - seen)
                seen = now

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()
