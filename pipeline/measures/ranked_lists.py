"""NDCG and MRR: how well each group's rows are ordered, with the top counting most."""

import numpy as np


def _starts(*columns: np.ndarray) -> np.ndarray:
    """Whether each row differs from the one before it, in any of the columns."""
    starts = np.ones(len(columns[0]), bool)
    starts[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return starts


def _ranks(starts: np.ndarray) -> np.ndarray:
    """Each row's distance from the last start."""
    rows = np.arange(len(starts))
    return rows - np.maximum.accumulate(rows * starts)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    log_factorial = np.append(0, np.log(np.arange(1, n.max() + 1)).cumsum())
    return log_factorial[n] - log_factorial[k] - log_factorial[n - k]


class RankedLists:
    """One list per group, the highest score first. A metric is its mean over the lists.

    As in GAUC, a group whose labels are all equal is left out, since no order is better than
    another. A list counts by the mean weight of its rows, and a row without weight is not in it.
    Tied scores give the mean over all their orders.
    """

    def __init__(
        self, label: np.ndarray, score: np.ndarray, weight: np.ndarray, group: np.ndarray
    ) -> None:
        order = np.lexsort((-score, group))
        order = order[weight[order] > 0]
        first = _starts(group[order])
        lists = first.cumsum() - 1
        varies = np.bincount(lists, _starts(label[order]) & ~first) > 0
        order, first = order[varies[lists]], first[varies[lists]]

        self._label = label[order].astype(float)
        self._list, self._rank = first.cumsum() - 1, _ranks(first)
        self._weight = np.bincount(self._list, weight[order]) / np.bincount(self._list)
        self._first_of_tie = _starts(self._list, score[order])
        self._tie = self._first_of_tie.cumsum() - 1
        self._tie_rows = np.bincount(self._tie)

    def ndcg(self, k: int) -> float | None:
        """With the labels as gains, so it is undefined if one is negative."""
        if not len(self._label) or self._label.min() < 0:
            return None
        discount = (self._rank < k) / np.log2(self._rank + 2)
        gain = (np.bincount(self._tie, self._label) / self._tie_rows)[self._tie]
        best_gain = self._label[np.lexsort((-self._label, self._list))]
        dcg = np.bincount(self._list, gain * discount)
        best_dcg = np.bincount(self._list, best_gain * discount)
        return float(np.average(dcg / best_dcg, weights=self._weight))

    def mrr(self) -> float | None:
        """The mean of 1 / the rank of a list's first click."""
        if not len(self._label):
            return None
        clicks = np.flatnonzero(self._label > 0)
        top_tie = self._tie[clicks[_starts(self._list[clicks])]]
        # The first click is at any place in that tie that leaves room for its other clicks.
        tie_clicks = np.bincount(self._tie[clicks], minlength=len(self._tie_rows))[self._tie]
        tie_rows = self._tie_rows[self._tie]
        behind = tie_rows - 1 - _ranks(self._first_of_tie)
        rows = np.flatnonzero((self._tie == top_tie[self._list]) & (behind >= tie_clicks - 1))
        log_ways = _log_choose(behind[rows], tie_clicks[rows] - 1)
        chance = np.exp(log_ways - _log_choose(tie_rows[rows], tie_clicks[rows]))
        reciprocal_rank = np.bincount(self._list[rows], chance / (self._rank[rows] + 1))
        return float(np.average(reciprocal_rank, weights=self._weight))
