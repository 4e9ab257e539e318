import itertools

import numpy as np
import pytest
from sklearn import metrics as oracle

from clickforest.pipeline.measures.ranked_lists import RankedLists
from clickforest.pipeline.measures.task import CLICK, REGRESSION


def drawn(rows, groups, grades, scores):
    random = np.random.default_rng(0)
    label = random.integers(grades, size=rows) * (random.random(rows) < 0.6)
    score = (1 + random.integers(scores, size=rows)) / (scores + 1)
    weight = random.random(rows) * (random.random(rows) < 0.9)
    group = random.integers(-(2**62), 2**62, groups)[random.integers(groups, size=rows)]
    return label.astype(np.float32), score, weight, group


def mean_over_lists(metric, label, score, weight, group):
    lists = [(group == one) & (weight > 0) for one in set(group)]
    lists = [rows for rows in lists if len(set(label[rows])) > 1]
    each = [metric(label[rows], score[rows]) for rows in lists]
    return pytest.approx(np.average(each, weights=[weight[rows].mean() for rows in lists]))


@pytest.mark.parametrize("scores", [1, 4, 10**9])
@pytest.mark.parametrize("groups", [1, 15, 100])
@pytest.mark.parametrize(("task", "grades"), [(CLICK, 2), (REGRESSION, 6)])
def test_ndcg_is_scikit_learns(task, grades, groups, scores):
    rows = drawn(300, groups, grades, scores)
    expected = mean_over_lists(lambda y, score: oracle.ndcg_score([y], [score], k=10), *rows)
    assert task.summarize(*rows)["ndcg_at_10"] == expected


def test_mrr_of_one_click_a_list_is_scikit_learns_ranking_precision():
    random = np.random.default_rng(0)
    label, score = np.eye(20)[random.integers(20, size=30)], random.random((30, 20))
    found = CLICK.summarize(label.ravel(), score.ravel(), np.ones(600), np.arange(600) // 20)
    assert found["mrr"] == pytest.approx(oracle.label_ranking_average_precision_score(label, score))


@pytest.mark.parametrize("scores", [1, 3])
def test_mrr_is_the_mean_over_every_order_of_the_ties(scores):
    def reciprocal_rank(label, score):
        orders = map(list, itertools.permutations(range(len(label))))
        descending = [order for order in orders if (np.diff(score[order]) <= 0).all()]
        return np.mean([1 / (1 + label[order].argmax()) for order in descending])

    rows = *drawn(200, 1, 2, scores)[:3], np.arange(200) % 40
    assert RankedLists(*rows).mrr() == mean_over_lists(reciprocal_rank, *rows)


def test_one_huge_tie_keeps_its_precision():
    rows = 200_000
    lists = RankedLists(np.arange(rows) == 7, np.zeros(rows), np.ones(rows), np.zeros(rows))
    assert lists.mrr() == pytest.approx(np.mean(1 / np.arange(1, rows + 1)))


@pytest.mark.parametrize(("label", "weight"), [([1, 1, 0], 1), ([1, 0, 0], 0), ([], 1)])
def test_without_a_list_to_order_they_are_undefined(label, weight):
    rows = np.arange(len(label))
    lists = RankedLists(np.array(label), rows, np.full(len(rows), weight), rows // 2)
    assert lists.ndcg(10) is lists.mrr() is None


def test_regression_has_no_mrr_and_no_ndcg_of_negative_gains():
    rows = np.array([-1.0, 2, 3]), np.arange(3.0), np.ones(3)
    found = REGRESSION.summarize(*rows, np.zeros(3))
    assert found["ndcg_at_10"] is None and "mrr" not in found
    assert "ndcg_at_10" not in REGRESSION.summarize(*rows)
