"""Finds columns that give the label away, such as the click's time or what was paid after it."""

import numpy as np
import pyarrow.compute as pc

from clickforest.describe.columns import Column
from clickforest.describe.label import LabelGuess
from clickforest.pipeline.measures import metrics

_NEARLY_ALL = 0.98
_FEWEST_ROWS = 10
_MOST_ROWS = 50_000
_BINS = 128
_CHANCE = 1e-9
_SCORE_WORDS = {"probability", "prediction", "predicted", "pctr"}


class LeakCheck:
    def __init__(self, label: LabelGuess, has_label: np.ndarray) -> None:
        """`has_label` tells which rows of the sample have a label."""
        order = np.random.default_rng(0).permutation(len(label.targets))[:_MOST_ROWS]
        self._rows, self._binary = np.flatnonzero(has_label)[order], label.binary
        self._targets = label.targets[order] if label.binary else _ranks(label.targets[order])

    def reason(self, column: Column) -> str | None:
        """Why the column is taken for a leak, if it is."""
        if self._binary and is_logged_score(column):
            return "by its name and range, it is the chance of a click, and unknown when scoring"
        targets, codes = self._targets, column.codes[self._rows] + 1
        fewest = min(targets.sum(), (~targets).sum()) if self._binary else len(targets) // 2
        if fewest < _FEWEST_ROWS:
            return None
        groupings = [codes, np.minimum(codes, 1)]
        if column.numbers is not None and len(column.values) > _FEWEST_ROWS:
            bins = min(_BINS, len(targets) // _FEWEST_ROWS)
            ranks = _ranks(np.append(-np.inf, np.nan_to_num(column.numbers))[codes])
            groupings.append((ranks * bins).astype(int))
        score = max(map(self._held_out_score, groupings))
        if score >= _NEARLY_ALL:
            return f"it alone predicts the label ({'AUC' if self._binary else 'R²'} {score:.3f})"
        if self._binary and np.ptp(codes[~targets]) == 0:
            others = np.count_nonzero(codes != codes[~targets][0])
            if targets.mean() ** others < _CHANCE:
                return "it varies only in rows whose label is positive"
        return None

    def _held_out_score(self, groups: np.ndarray) -> float:
        """How well each group's mean label in one half of the rows predicts the other half."""
        half, size = len(groups) // 2, groups.max() + 1
        seen, truth = self._targets[:half], self._targets[half:]
        counts = np.bincount(groups[:half], minlength=size)
        sums = np.bincount(groups[:half], seen, size)
        means = np.where(counts, sums / np.maximum(counts, 1), seen.mean())
        if not truth.var():
            return 0.0
        if not self._binary:
            return float(1 - np.mean((means[groups[half:]] - truth) ** 2) / truth.var())
        return metrics.auc(truth, means[groups[half:]]) or 0.0


def is_logged_score(column: Column) -> bool:
    """Logs often keep the score that was served. `rain_probability` is an input like any other."""
    words = column.words
    named = not _SCORE_WORDS.isdisjoint(words[:1]) and {*words} <= _SCORE_WORDS | {"ctr"}
    return named and column.numbers is not None and not (abs(column.numbers - 0.5) > 0.5).any()


def _ranks(numbers: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and equal for equal numbers."""
    return pc.rank_quantile(numbers).to_numpy()
