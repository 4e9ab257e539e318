"""Mistakes that a user can mend, which are reported without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """The job, the data or the request is wrong; the message names the cause and the place."""


class Unavailable(OSError):
    """A store that may come back. The message names it."""


class BadValue(UserError):
    """Cells of one column cannot be used.

    `rows` are their positions in the batch, and `reasons` says what is wrong with each.
    """

    def __init__(self, column: str, rows: Sequence[int], reasons: Sequence[str]) -> None:
        super().__init__(column, rows, reasons)
        self.column, self.rows, self.reasons = column, rows, reasons

    def __str__(self) -> str:
        return f"row {self.rows[0]}, field {quoted(self.column)}: {self.reasons[0]}"


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it may stand in a message: escaped, and cut short if long."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or some of them."""
    by_fold = {option.casefold(): option for option in known}
    if close := difflib.get_close_matches(name.casefold(), by_fold, n=1):
        return f"did you mean {quoted(by_fold[close[0]])}?"
    shown = ", ".join(quoted(option) for option in list(by_fold.values())[:20])
    return f"choose from {shown}{', ...' if len(by_fold) > 20 else ''}"
