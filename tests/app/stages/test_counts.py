"""Counting features, from a job to each interface and to the next night."""

import pickle
import shutil

import lightgbm
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import clickforest
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.measures import metrics
from tests import crosses

TRAIN, TEST = crosses.log(8000), crosses.log(3000, seed=1)


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    return folder, clickforest.run(crosses.job({"train": TRAIN, "test": TEST}), folder)


def counts_of(scorer, field, frame):
    number = scorer.manifest.metrics["counted"].index([field])
    return np.expm1(scorer.embed(frame)[:, len(scorer.stack.base) + 2 * number])


def test_the_test_figures_are_the_published_forests_which_has_counted_every_row(first_night):
    folder, summary = first_night
    scorer, engines = clickforest.load(folder), summary["engines"]
    auc = metrics.auc(TEST.click.to_numpy(), scorer.score_many(TEST), np.ones(len(TEST)))
    assert summary["tested_after_refit"]
    assert auc == pytest.approx(engines["forest"]["test"]["auc"])
    assert engines["forest"]["test"]["predicted_over_observed"] == pytest.approx(1, abs=0.1)
    expected = TEST.rare.map(TRAIN.rare.value_counts()).fillna(0)  # many are in no vocabulary
    np.testing.assert_allclose(counts_of(scorer, "rare", TEST), expected, atol=0.01)


def test_the_report_counts_only_the_boosted_trees(first_night):
    folder, summary = first_night
    forest, page = summary["engines"]["forest"], (folder / "report.html").read_text()
    assert 0 < forest["trees"] <= 60
    assert clickforest.load(folder).trees.count - forest["trees"] in (8, 16)
    assert f"a forest of {forest['trees']} trees" in page


def test_every_interface_and_stock_lightgbm_agree(first_night):
    scorer, rows = clickforest.load(first_night[0]), TEST[:200]
    dicts, expected = rows[[*crosses.FEATURES]].to_dict("records"), scorer.score_many(rows)
    stock = lightgbm.Booster(model_file=scorer.folder / "model.txt")
    np.testing.assert_allclose(stock.predict(scorer.embed(rows)), expected, rtol=1e-6)
    np.testing.assert_array_equal([scorer.score(row) for row in dicts], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scorer)).score_many(dicts), expected)
    once = {"rare": int(TRAIN.rare.drop_duplicates(keep=False).iloc[0])}
    others, expected = rows.drop(columns="rare"), scorer.score_many(rows.assign(**once))
    for candidates in (others, others.to_dict("records")):
        np.testing.assert_array_equal(scorer.rank(once, candidates), expected)


def test_the_savedmodel_has_the_counts_in_plain_tensorflow(first_night, tmp_path):
    folder, summary = first_night
    job = crosses.job({"train": TRAIN, "test": TEST})
    alone = clickforest.run(job, tmp_path, {"train.counts": False, "refit": False})["engines"]
    assert alone["forest"]["test"]["auc"] > alone["savedmodel"]["test"]["auc"] + 0.15
    assert "The forest is more accurate than the network." in (tmp_path / "report.html").read_text()

    signature = tf.saved_model.load(folder / "savedmodel" / "1").signatures["serving_default"]
    inputs = {name: tf.constant(TEST[name].astype(str).tolist()) for name in crosses.IDS}
    scores = signature(**inputs, x=tf.constant(TEST.x, tf.float32))["score"].numpy()
    auc = roc_auc_score(TEST.click, scores)
    assert auc == pytest.approx(summary["engines"]["savedmodel"]["test"]["auc"], abs=1e-4)
    assert auc > alone["savedmodel"]["test"]["auc"] + 0.15
    assert scores.mean() == pytest.approx(TEST.click.mean(), rel=0.1)
    explained = clickforest.explain(folder, TEST[:3], "savedmodel")
    np.testing.assert_allclose(explained.scores["score"], scores[:3], atol=1e-4)


def test_a_table_without_a_free_slot_is_refused(first_night, tmp_path):
    scorer = clickforest.load(first_night[0])
    table = scorer.stack.counts
    table._replace(slots=table.slots | np.uint64(1)).save(tmp_path)
    with pytest.raises(clickforest.UserError, match="counts is damaged"):
        CountTable.load(tmp_path, scorer.schema)


def test_a_warm_start_counts_each_row_once(first_night, tmp_path):
    folder, today = shutil.copytree(first_night[0], tmp_path / "run"), crosses.log(4000, seed=2)
    changes = {"train.warm_start": str(folder), "gate": False}

    def counted(log, **more):
        clickforest.forest(crosses.job(log), folder, changes | more)
        return counts_of(clickforest.load(folder), "a", TEST[:50])

    def rows_of(log):
        return TEST.a[:50].map(log.a.value_counts())

    expected = rows_of(today) + np.exp(-0.2) * rows_of(TRAIN)
    np.testing.assert_allclose(counted(today), expected, rtol=0.01)
    np.testing.assert_allclose(counted(today, **{"forest.trees": 30}), expected, rtol=0.01)
    window = pd.concat([today[1000:], crosses.log(2000, seed=3)])
    np.testing.assert_allclose(counted(window), rows_of(window), rtol=0.01)
    moved_on = pd.concat([window[1000:], crosses.log(1000, seed=4)])
    named = {"train": moved_on, "valid": TEST[:1000], "test": TEST[1000:]}
    np.testing.assert_allclose(counted(named), rows_of(moved_on), rtol=0.01)
