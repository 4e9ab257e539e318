"""Columns of times, and the one by which the log is split."""

from datetime import datetime

import numpy as np

from clickforest.describe.columns import Column
from clickforest.describe.guess import Guess

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?$"
_NAMES = {"time", "timestamp", "ts", "date", "datetime", "dt", "day", "hour", "at", "epoch"}
_NOT_THE_EVENT = {"birth", "signup", "registered", "registration", "joined", "first", "last"}
_NOT_THE_EVENT |= {"user", "item", "account", "release", "expiry", "start", "end"}
_SECONDS = (5e8, 2.5e9)
"""From 1985 to 2049."""
_DIGITS = {14: ["%Y%m%d%H%M%S"], 12: ["%Y%m%d%H%M"], 10: ["%Y%m%d%H"], 8: ["%Y%m%d", "%y%m%d%H"]}
_DATES = ["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
_DATES += ["%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_NOTE = "hour and weekday"
_FEWEST_TO_SPLIT = 20


def as_time(column: Column) -> Guess | None:
    if column.all_like(ISO) and all(map(_is_iso, column.examples)):
        return Guess("time", _NOTE)
    if column.numbers is not None:
        return _from_numbers(column, column.numbers)
    if not column.all_like(r"^\w{1,4}[-/. ]\w{1,3}[-/., ]+\d{2}"):
        return None
    patterns = [date + clock for date in _DATES for clock in _CLOCKS]
    fitting = [pattern for pattern in patterns if _fits(column, pattern)]
    if len(fitting) > 1:
        choices = " or ".join(f'"{pattern}"' for pattern in fitting)
        return Guess(None, f"day and month cannot be told apart; use kind time, format {choices}")
    return Guess("time", _NOTE, {"format": fitting[0]}) if fitting else None


def split_column(times: list[tuple[Column, Guess]]) -> Column | None:
    """The time of the event itself, if its values sort as they are written."""
    usable = [
        column
        for column, guess in times
        if (column.numbers is not None or "format" not in guess.options)
        and not column.blanks
        and len(column.values) >= _FEWEST_TO_SPLIT
        and column.counts.max() <= column.filled / 10
        and not _NOT_THE_EVENT.intersection(column.words)
    ]
    return max(usable, key=lambda column: len(column.values), default=None)


def _from_numbers(column: Column, numbers: np.ndarray) -> Guess | None:
    named = bool(column.words) and (column.words[-1] in _NAMES or column.words[-1].endswith("time"))
    named |= "timestamp" in column.words or column.words[-2:] in (["time", "ms"], ["ts", "ms"])
    if named and column.all_like(r"^\d+$"):
        for pattern in _DIGITS.get(len(column.examples[0]), ()):
            if _fits(column, pattern):
                return Guess("time", _NOTE, {"format": pattern})
    for options, per_second in (({}, 1), ({"unit": "ms"}, 1000)):
        seconds = numbers / per_second
        if _SECONDS[0] < seconds.min() and seconds.max() < _SECONDS[1]:
            # A counter also rises, but by even steps.
            steps = np.diff(column.by_row(seconds))
            ticking = len(steps) > 20 and steps.min() >= 0 and steps.std() > 0
            if named or (ticking and "id" not in column.words):
                return Guess("time", _NOTE, options)
    return None


def _is_iso(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text.strip().removesuffix(" UTC")))
    except ValueError:
        return False


def _fits(column: Column, pattern: str) -> bool:
    try:
        return all(1900 <= datetime.strptime(text, pattern).year < 2070 for text in column.examples)
    except ValueError:
        return False
