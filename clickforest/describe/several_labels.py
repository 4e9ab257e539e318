"""Finds how a log's labels hang together: which follows which, and which has its own time."""

from collections.abc import Mapping, Sequence

import numpy as np

from clickforest.describe.columns import Column, Guess
from clickforest.describe.label import LabelGuess
from clickforest.describe.times import event_seconds

_CHANCE = 1e-4
_LEAST_DELAY = 0.005
"""Of the log's length. About that share of the conversions is still to come."""


def _by_row(column: Column, guess: LabelGuess) -> np.ndarray:
    """Whether it happened, with NaN for a blank."""
    happened = np.full(len(column.codes), np.nan)
    happened[column.codes >= 0] = guess.targets != 0
    return happened


def _is_late(time: tuple[Column, Guess], times: Sequence[tuple[Column, Guess]]) -> bool:
    shown = event_seconds([pair for pair in times if not pair[0].blanks])
    happened = event_seconds([time])
    if shown is None or happened is None:
        return False
    return bool(np.nanmean(happened - shown) > _LEAST_DELAY * np.ptp(shown))


def options(
    labels: Mapping[Column, LabelGuess], times: Sequence[tuple[Column, Guess]]
) -> dict[str, dict[str, object]]:
    """Each label's entry. `times` are the columns that may tell when one happened."""
    happened = {column: _by_row(column, guess) for column, guess in labels.items()}
    found = {}
    for column, guess in labels.items():
        entry, own = dict(guess.settings), happened[column] == 1
        parents = [
            other
            for other, theirs in happened.items()
            if labels[other].binary
            and not (theirs[own] == 0).any()
            and (theirs == 1).sum() > own.sum()
            and np.nanmean(theirs) ** own.sum() < _CHANCE
        ]
        if parents:
            entry["after"] = min(parents, key=lambda other: np.nansum(happened[other])).name
        for time, kind in times if guess.binary and own.any() else ():
            if np.array_equal(time.codes >= 0, own) and _is_late((time, kind), times):
                entry["time"] = time.name
        found[column.name] = entry
    return found
