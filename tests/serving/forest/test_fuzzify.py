import re

import lightgbm
import numpy as np
import pytest

import clickforest
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.native import frozen
from clickforest.serving.forest import fit, model_file
from clickforest.serving.forest.fuzzify import (
    SoftTrees,
    fuzzify,
    soft_gradients,
    soft_sums,
    table_gradient,
)
from clickforest.serving.forest.lesson import Lesson
from clickforest.serving.forest.options import ForestOptions
from clickforest.serving.forest.scorer import embed
from clickforest.serving.forest.stack import MATCHES, Stack


def differences(function, array, step):
    """Central differences of `function()` by each item of `array`."""
    found = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        kept = array[index]
        array[index] = kept + step
        above = function()
        array[index] = kept - step
        found[index] = (above - function()) / (2 * step)
        array[index] = kept
    return found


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


@pytest.mark.parametrize("pairs", [[(0, 1), (0, 2), (1, 3)], [(f, -1) for f in range(4)], []])
def test_the_tables_gradient(pairs):
    """Two single fields, a set and a history, whose events may repeat or be the candidate."""
    random = np.random.default_rng(0)
    lengths = np.array([[2, 0, 1, 3, 1], [0, 4, 1, 2, 5]])
    rows = Encoded.of(
        random.integers(8, size=(5, 2), dtype=np.int32),
        random.normal(size=(5, 2)).astype(np.float32),
        [(n, random.integers(8, size=n.sum(), dtype=np.int32)) for n in lengths],
    )
    table = random.normal(size=(8, 4)).astype(np.float32)
    columns = 4 * 4 + 2 + len(pairs) + MATCHES + 3 + 1
    projections = random.normal(0, 0.03, (2, columns)).astype(np.float32)
    base = random.normal(size=columns + 2).astype(np.float32)
    stack = Stack(*map(frozen, (table, np.array([(1, 1), *pairs, (1, 0)]), projections, base)))
    x = embed(stack, rows)
    by_x = random.normal(size=x.shape).astype(np.float32)
    expected = differences(lambda: (embed(stack, rows) * by_x.astype(float)).sum(), table, 0.003)
    assert table_gradient(stack, rows, x, by_x) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "changes", [{"negative_rate": 0.5}, {"task": "regression", "label": "probability"}]
)
def test_it_mends_disturbed_thresholds(job, tmp_path, changes):
    records, regression = clickforest.prepare(job, tmp_path, changes), "task" in changes
    random = np.random.default_rng(0)
    table = random.normal(size=(records.schema.rows, 1)).astype(np.float32)

    def teacher(rows):
        """Steps, which only trees can follow."""
        return 2.0 * (np.abs(table[rows.ids[:, :2], 0]) > 0.7).sum(axis=1) - 3

    valid, lesson = records.sample("valid"), Lesson.of(records, teacher, 4000)
    options = ForestOptions(trees=12, leaves=8, rate=0.4, squares=0)
    judge = fit.Judge(valid, regression, calibrate=False)
    sound = fit.fit(Stack.over(records.schema, table, 1), lesson, judge, options, 0)[-1]

    def shifted(line):
        return "threshold=" + " ".join(str(float(t) + 0.25) for t in line[1].split())

    def gap(forest):
        stock = lightgbm.Booster(model_str=forest.model_txt)
        x = embed(forest.stack, valid.encoded)
        assert stock.predict(x) == pytest.approx(forest.trees.predict(x), abs=1e-6)
        return np.mean((stock.predict(x, raw_score=True) - teacher(valid.encoded)) ** 2)

    texts, stairs = model_file.trees_of(sound.model_txt), model_file.STAIR_TREES
    texts[stairs:] = [re.sub("threshold=(.*)", shifted, text) for text in texts[stairs:]]
    disturbed = judge(sound.stack, texts, embed(sound.stack, valid.encoded))
    before = gap(disturbed)
    mended = fuzzify(disturbed, records.schema, lesson, judge, 0)
    assert gap(disturbed) == before > 3 * gap(sound)
    assert gap(mended) < 1.2 * gap(sound)
    old, new = disturbed.trees.arrays(), mended.trees.arrays()
    assert all(np.array_equal(old[name], new[name]) for name in ("leaves", "parent", "column"))
    assert not np.array_equal(mended.stack.table, disturbed.stack.table)
    assert not np.array_equal(old["threshold"], new["threshold"])
