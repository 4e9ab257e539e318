"""The count tower's hidden layer, in NumPy and in the forest's kernel."""

import numpy as np
import pytest

from clickforest.models.counts import hidden
from clickforest.models.matrix import Matrix
from clickforest.pipeline.measures.task import TASKS
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.jit import frozen
from clickforest.serving.forest.scorer import ForestScorer
from clickforest.serving.manifest import VersionManifest
from tests.test_stored import STORED


@pytest.mark.parametrize(("task", "unit"), [("click", 1), ("regression", 1000)])
def test_it_learns_a_product_that_no_linear_model_has(task, unit):
    random, task = np.random.default_rng(0), TASKS[task]
    z = random.normal(size=(20_000, 2)).astype(np.float32)
    x, logits = 50 + 7 * z, unit * z[:, 0] * z[:, 1]
    label = random.random(len(x)) < task.link(logits) if task.has_classes else logits
    rows = Matrix(x, label.astype(np.float32), np.ones(len(x)), np.zeros(len(x)))
    first, *_, last = hidden.epochs(rows, task, seed=0)
    assert not hidden.correction(first, x).any()
    assert np.std(hidden.correction(last, x) - logits) < 0.3 * logits.std()


def test_the_forest_adds_it_to_its_last_column():
    run = STORED / "format-2" / "counted"
    stack = ForestScorer.open(run / "forest/1", VersionManifest.read(run / "forest/1")).stack
    rows = Records(run / "records").sample("test").encoded
    x = np.hstack([rows.values, stack.counts.look_up(rows)])
    layer = np.random.default_rng(0).normal(size=(x.shape[1] + 2, hidden.UNITS)).astype(np.float32)
    added = stack._replace(hidden=frozen(layer)).embed(rows) - stack.embed(rows)
    assert not added[:, :-1].any()
    np.testing.assert_allclose(added[:, -1], hidden.correction(layer, x), atol=1e-3)
