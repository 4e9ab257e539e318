import json
import shutil

import lightgbm
import numpy as np
import pytest

import clickforest
from clickforest.models.forest import base, lightgbm_trees
from clickforest.models.forest.base_trees import base_trees
from clickforest.models.forest.distillation import DistillationSet
from clickforest.pipeline.measures.task import REGRESSION, Calibration
from clickforest.pipeline.stored.records import Records
from clickforest.serving import latency
from clickforest.serving.forest.stack import Stack


def test_the_base_trees_are_nearly_the_identity_in_stock_lightgbm():
    base = np.random.default_rng(0).normal(-3, 1.5, 5000).astype(np.float32)
    trees, sums = base_trees(base, 1)
    trees = lightgbm_trees.calibrated(trees, Calibration(2.0, 0.5))
    text = lightgbm_trees.serialize(trees, 2, REGRESSION)
    found = lightgbm.Booster(model_str=text).predict(np.column_stack([base * 0, base]))
    np.testing.assert_allclose(found, 2 * sums + 0.5, atol=1e-9)
    assert np.abs(sums - base).mean() < 0.01
    assert np.abs(sums - base).max() < 0.15


def test_the_base_finds_a_product_of_two_fields_columns(trained):
    records = Records(trained / "records")
    table = np.random.default_rng(0).normal(size=(records.schema.rows, 2)).astype(np.float32)
    training_set = DistillationSet.of(
        records, lambda rows: table[rows.ids[:, 0], 0] * table[rows.ids[:, 1], 1], 10**5
    )
    for squares, (least, most) in {0: (0.3, 1), 8: (0, 0.02)}.items():
        _, x = base.fit(Stack.over(records.schema, table, 0), training_set, squares, 0)
        assert least < np.var(x[:, -1] - training_set.logits) / np.var(training_set.logits) < most


def test_the_forest_keeps_up_with_its_network(trained):
    engines = json.loads((trained / "metrics.json").read_text())["engines"]
    forest, network = engines["forest"]["test"], engines["savedmodel"]["test"]
    assert forest["auc"] > network["auc"] - 0.01
    assert forest["log_loss"] < network["log_loss"] * 1.01
    ratios = [engine["valid"]["predicted_over_observed"] for engine in engines.values()]
    assert ratios[0] == pytest.approx(ratios[1], abs=1e-4)


def test_a_budget_picks_the_best_forest_that_fits(trained, job, tmp_path, monkeypatch):
    monkeypatch.setattr(latency, "measure", lambda scorer, *_, **__: {"p50_us": scorer.trees.count})
    folder = shutil.copytree(trained, tmp_path / "run")
    for budget, allowed in ((21, {0, 12}), (1, {0})):
        changes = {"forest.latency_us": budget, "forest.form": "imitation"}
        made = clickforest.forest(job, folder, changes)["engines"]["forest"]
        losses = {point["trees"]: point["valid"]["log_loss"] for point in made["curve"]}
        assert losses.keys() == {0, 12, 25}
        assert made["trees"] in allowed
        assert losses[made["trees"]] <= 1.0001 * min(losses[trees] for trees in allowed)
    assert clickforest.load(folder).version == 3
