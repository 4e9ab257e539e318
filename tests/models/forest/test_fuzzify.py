import lightgbm
import numpy as np
import pytest

import clickforest
from clickforest.models.forest import imitation, lightgbm_trees
from clickforest.models.forest.base_trees import BASE_TREES
from clickforest.models.forest.candidate import Evaluator
from clickforest.models.forest.distillation import DistillationSet
from clickforest.models.forest.fuzzify import fuzzify
from clickforest.models.forest.options import ForestOptions
from clickforest.serving.forest.stack import Stack


@pytest.mark.parametrize(
    "changes", [{"negative_rate": 0.5}, {"task": "regression", "label": "probability"}]
)
def test_it_mends_disturbed_thresholds(job, tmp_path, changes):
    records = clickforest.prepare(job, tmp_path, changes)
    random = np.random.default_rng(0)
    table = random.normal(size=(records.schema.rows, 1)).astype(np.float32)

    def teacher(rows):
        """Steps, which only trees can follow."""
        return 2.0 * (np.abs(table[rows.ids[:, :2], 0]) > 0.7).sum(axis=1) - 3

    valid, training_set = records.sample("valid"), DistillationSet.of(records, teacher, 4000)
    options = ForestOptions(trees=12, leaves=8, rate=0.4, squares=0)
    evaluator = Evaluator(valid, valid.label, records.task, calibrate=False)
    stack = Stack.over(records.schema, table, 1)
    sound = imitation.fit(stack, training_set, evaluator, options, 0, options.trees)[-1]

    def gap(forest):
        text = lightgbm_trees.serialize(forest.source, forest.trees.columns, forest.task)
        stock = lightgbm.Booster(model_str=text)
        x = forest.stack.embed(valid.encoded)
        assert stock.predict(x) == pytest.approx(forest.trees.predict(x), abs=1e-6)
        return np.mean((stock.predict(x, raw_score=True) - teacher(valid.encoded)) ** 2)

    shifted = [t | {"threshold": t["threshold"] + 0.25} for t in sound.source[BASE_TREES:]]
    trees = sound.source[:BASE_TREES] + shifted
    disturbed = evaluator(sound.stack, trees, sound.stack.embed(valid.encoded), sound.design)
    before = gap(disturbed)
    mended = fuzzify(disturbed, records.schema, training_set, evaluator, 0)
    assert gap(disturbed) == before > 3 * gap(sound)
    assert gap(mended) < 1.2 * gap(sound)
    old, new = disturbed.trees.arrays(), mended.trees.arrays()
    assert all(np.array_equal(old[name], new[name]) for name in ("leaves", "parent", "column"))
    assert not np.array_equal(mended.stack.table, disturbed.stack.table)
    assert not np.array_equal(old["threshold"], new["threshold"])
