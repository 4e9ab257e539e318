"""Guesses the task from the label column, and which of its values mean a click."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from clickforest.describe.columns import Column
from clickforest.pipeline.values import labels
from clickforest.runtime.errors import UserError, quoted


@dataclass(frozen=True)
class LabelGuess:
    settings: dict[str, object]
    note: str
    targets: np.ndarray
    """For each row that has a label: booleans, or numbers for regression."""
    binary: bool = True


def guess_label(column: Column, whole: bool) -> LabelGuess:
    where = f"the label {quoted(column.name)}"
    if column.numbers is not None and len(np.unique(column.numbers)) > 2:
        return _regression(column, column.numbers, where)
    folded = labels.fold(column.values).to_pylist()
    if column.numbers is None:
        words = [word.rstrip(".") for word in folded]
    else:
        words = [f"{number:.15g}" for number in column.numbers + 0]  # adding 0 turns -0 into 0
    counts = Counter[str]()
    for word, count in zip(words, column.counts, strict=True):
        counts[word] += count
    if len(counts) > 2:
        usual = column.values.take(np.argsort(-column.counts)[:5]).to_pylist()
        raise UserError(
            f"{where} must hold numbers or two words, but has {len(counts):,} values: "
            + ", ".join(map(quoted, usual))
        )
    if len(counts) < 2:
        if whole or not words:
            raise UserError(f"{where} is {'always ' + quoted(words[0]) if words else 'blank'}")
        note = "one value in the sample, so no column was checked for leaks"
        return LabelGuess({}, note, np.zeros(column.filled, bool))

    positive = np.isin(words, labels.infer(counts)[0])
    targets = column.by_row(positive)
    settings: dict[str, object] = {}
    if not labels.are_standard(set(folded)):
        settings["positive"] = column.values.filter(positive).to_pylist()
        settings["negative"] = column.values.filter(~positive).to_pylist()
    return LabelGuess(settings, f"{targets.mean():.2%} positive", targets)


def _regression(column: Column, numbers: np.ndarray, where: str) -> LabelGuess:
    distinct, classes = np.unique(numbers, return_inverse=True)
    counts = np.bincount(classes, column.counts)
    if len(distinct) == 3 and counts.min() < counts.sum() / 1000:
        stray = distinct[counts.argmin()]
        raise UserError(f"{where} has a third value, {stray:g}, in {counts.min():.0f} rows")
    note = f"{len(distinct):,} values from {distinct[0]:g} to {distinct[-1]:g}"
    return LabelGuess({"task": "regression"}, note, column.by_row(numbers), binary=False)
