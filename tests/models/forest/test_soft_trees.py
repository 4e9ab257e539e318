import numpy as np
import pytest

from clickforest.models.forest.soft_trees import SoftTrees, soft_gradients, soft_sums
from tests.models.forest.slopes import differences


@pytest.fixture
def soft():
    random, leaves = np.random.default_rng(0), np.array([7, 1, 4])
    parent = np.array([random.integers(max(k, 1)) for n in leaves for k in range(n)], np.int32)
    threshold, value = random.normal(0, 0.5, (2, 12)).astype(np.float32)
    column, width = random.integers(3, size=12, dtype=np.int32), random.uniform(0.5, 1, 12)
    trees = SoftTrees(leaves, parent, column, threshold, width.astype(np.float32), value)
    return trees, random.normal(size=(3, 21)).astype(np.float32)


def test_narrow_sigmoids_are_the_hard_trees(soft):
    trees, x = soft
    expected = np.zeros(x.shape[1])
    for first, count in zip(trees.leaves.cumsum() - trees.leaves, trees.leaves, strict=True):
        leaf = np.zeros(x.shape[1], int)
        for k, at in enumerate(range(first + 1, first + count), 1):
            leaf[(leaf == trees.parent[at]) & (x[trees.column[at]] > trees.threshold[at])] = k
        expected += trees.value[first + leaf]
    narrow = trees._replace(width=trees.width / 1e6)
    assert soft_sums(narrow, x) == pytest.approx(expected, abs=1e-4)


def test_the_trees_gradients(soft):
    trees, x = soft
    error = np.random.default_rng(1).normal(size=x.shape[1]).astype(np.float32)
    by_x, by = soft_gradients(trees, x, error)
    arrays = (x, trees.threshold, trees.width, trees.value)
    for found, array in zip((by_x, *by), arrays, strict=True):
        expected = differences(lambda: error.astype(float) @ soft_sums(trees, x), array, 0.01)
        assert np.abs(expected).max() > 0.05
        assert found == pytest.approx(expected, abs=1e-3)
