import numpy as np
import pytest

from clickforest.pipeline.measures.task import CLICK, REGRESSION
from clickforest.pipeline.stored.records import Examples
from clickforest.selection.bootstrap import gaps


def examples(label, group=None):
    group = np.zeros(len(label), int) if group is None else group
    return Examples(None, label.astype(float), np.ones(len(label)), group)


def test_the_interval_is_that_of_the_paired_mean():
    random = np.random.default_rng(0)
    label = random.normal(size=2000) * 10
    a = random.normal(size=2000)
    b = a + 0.1 * random.normal(size=2000)
    difference = (b - label) ** 2 - (a - label) ** 2
    reach = 1.96 * difference.std() / np.sqrt(2000)
    first, second = gaps(examples(label), [a, b], REGRESSION)
    assert first == ((0, 0), None)
    expected = difference.mean() + np.array([-reach, reach])
    assert second.loss == pytest.approx(expected, abs=0.2 * reach)


def test_copies_within_a_group_are_not_more_evidence():
    label, a, b = np.random.default_rng(0).normal(size=(3, 100)).repeat(16, axis=1)
    by_row = gaps(examples(label), [a, b], REGRESSION)[1].loss
    by_group = gaps(examples(label, np.arange(100).repeat(16)), [a, b], REGRESSION)[1].loss
    assert np.ptp(by_group) / np.ptp(by_row) == pytest.approx(4, rel=0.2)


def test_auc_is_compared_where_it_is_defined():
    label = np.arange(400) % 2
    scores = [0.25 + label / 2, np.full(400, 0.5)]
    assert gaps(examples(label), scores, CLICK)[1].auc == (-0.5, -0.5)
    assert gaps(examples(0 * label), scores, CLICK)[1].auc is None
