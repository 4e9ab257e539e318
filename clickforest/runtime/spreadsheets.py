"""Keeps users' text from being run by a spreadsheet."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def escape_formula(cell: object) -> object:
    """A spreadsheet shows a cell that starts with an apostrophe, and does not run it."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell
