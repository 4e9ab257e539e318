"""Detects columns of times and their formats, and picks the one by which the log is split."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.describe.columns import Column, Guess
from clickforest.pipeline.files import dates

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?$"
_NAMES = {"time", "timestamp", "ts", "date", "datetime", "dt", "day", "hour", "at", "epoch"}
_NOT_THE_EVENT = {"birth", "signup", "registered", "registration", "joined", "first", "last"}
_NOT_THE_EVENT |= {"user", "item", "account", "release", "expiry", "start", "end"}
_NOT_THE_EVENT |= {"publish", "published"}
_SECONDS = (5e8, 2.5e9)
"""From 1985 to 2049."""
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
    fitting = [pattern for pattern in patterns if dates.fits(column.examples, pattern)]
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


def event_seconds(columns: list[tuple[Column, Guess]]) -> np.ndarray | None:
    """Each row's time by the finest column that can be the event's own, with NaN for a blank."""
    times = [
        (column, guess)
        for column, guess in columns
        if guess.kind == "time" and not _NOT_THE_EVENT.intersection(column.words)
    ]
    if not times:
        return None
    column, guess = max(times, key=lambda pair: len(pair[0].values))
    texts = pc.utf8_trim_whitespace(column.values)
    if "format" in guess.options:
        texts = pc.replace_substring_regex(texts, r"\.0$", "")
        moments = pc.strptime(texts, guess.options["format"], "s", error_is_null=True)
        seconds = moments.cast(pa.int64()).to_numpy(zero_copy_only=False)
    elif column.numbers is not None:
        seconds = column.numbers / (1000 if "unit" in guess.options else 1)
    else:
        # The zone is dropped, as it does not change within a session.
        local = pc.extract_regex(texts, r"^(?P<time>.{10}(?:.[\d:]+)?)").field("time")
        try:
            seconds = local.cast(pa.timestamp("s")).cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return None
    return np.append(seconds, np.nan)[column.codes]


def _from_numbers(column: Column, numbers: np.ndarray) -> Guess | None:
    named = bool(column.words) and (column.words[-1] in _NAMES or column.words[-1].endswith("time"))
    named |= "timestamp" in column.words or column.words[-2:] in (["time", "ms"], ["ts", "ms"])
    if np.isinf(numbers).any():
        return None
    # A counter also rises, but by even steps.
    steps = np.diff(column.by_row(numbers))
    ticking = len(steps) > 20 and steps.min() >= 0 and steps.std() > 0
    if not named and (not ticking or "id" in column.words):
        return None
    # pandas writes 20240102.0 once the column has a blank.
    if form := dates.digit_format([text.strip().removesuffix(".0") for text in column.examples]):
        return Guess("time", _NOTE, {"format": form})
    for options, per_second in (({}, 1), ({"unit": "ms"}, 1000)):
        if _SECONDS[0] < numbers.min() / per_second and numbers.max() / per_second < _SECONDS[1]:
            return Guess("time", _NOTE, options)
    return None


def _is_iso(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text.strip().removesuffix(" UTC")))
    except ValueError:
        return False
