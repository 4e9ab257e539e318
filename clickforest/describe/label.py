"""What the label column says: the task, and which words mean a click."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clickforest.describe.columns import Column
from clickforest.pipeline.files import labels
from clickforest.runtime.errors import UserError, quoted


@dataclass(frozen=True)
class LabelGuess:
    settings: dict[str, Any]
    note: str
    targets: np.ndarray
    """For each row: booleans, or numbers for regression."""
    binary: bool = True


def read_label(column: Column, whole: bool) -> LabelGuess:
    """`targets` are for the rows that have a label."""
    where = f"the label {quoted(column.name)}"
    if column.numbers is not None:
        distinct, classes = np.unique(column.numbers, return_inverse=True)
        counts = np.bincount(classes, column.counts)
        if len(distinct) == 3 and counts.min() < counts.sum() / 1000:
            stray = distinct[counts.argmin()]
            raise UserError(f"{where} has a third value, {stray:g}, in {counts.min():.0f} rows")
        if len(distinct) > 2:
            note = f"{len(distinct):,} values from {distinct[0]:g} to {distinct[-1]:g}"
            return LabelGuess({"task": "regression"}, note, column.by_row(column.numbers), False)
        names = [f"{number:g}" for number in distinct]
    else:
        spellings = [text.strip().rstrip(".").casefold() for text in column.values.to_pylist()]
        names = list(dict.fromkeys(spellings))
        if len(names) > 2:
            usual = column.values.take(np.argsort(-column.counts)[:5]).to_pylist()
            raise UserError(
                f"{where} must hold numbers or two words, but has {len(names):,} values: "
                + ", ".join(map(quoted, usual))
            )
        classes = np.array([names.index(spelling) for spelling in spellings], int)
    if len(names) < 2:
        if whole or not names:
            raise UserError(f"{where} is {'always ' + quoted(names[0]) if names else 'blank'}")
        note = "one value in the sample, so no column was checked for leaks"
        return LabelGuess({}, note, np.zeros(column.filled, bool))

    words = [names[at] for at in np.argsort(-np.bincount(classes, column.counts), kind="stable")]
    positive = np.isin(names, labels.sides(words)[0])[classes]
    targets = column.by_row(positive)
    settings = {
        "positive": column.values.filter(positive).to_pylist(),
        "negative": column.values.filter(~positive).to_pylist(),
    }
    standard = labels.are_plain(words) and (
        column.numbers is not None or not column.like(r"\.$").any()
    )
    return LabelGuess({} if standard else settings, f"{targets.mean():.2%} positive", targets)
