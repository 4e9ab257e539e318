import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import CLICK


def drawn(seed, rows=300):
    random = np.random.default_rng(seed)
    score = random.integers(1, 5 + seed % 50, rows) / 60
    return (
        (random.random(rows) < score + 0.1) * 1.0,
        score,
        random.random(rows),
        random.integers(40, size=rows),
    )


@given(st.integers(0, 1000))
def test_against_scikit_learn(seed):
    label, score, weight, group = drawn(seed)
    found = CLICK.summarize(label, score, weight, group)
    loss = oracle.log_loss(label, score, sample_weight=weight)
    rate = np.average(label, weights=weight)
    assert found["auc"] == pytest.approx(oracle.roc_auc_score(label, score, sample_weight=weight))
    assert found["log_loss"] == pytest.approx(loss)
    assert found["rmse"] == pytest.approx(
        oracle.root_mean_squared_error(label, score, sample_weight=weight)
    )
    assert found["rig"] == pytest.approx(
        1 + loss / (rate * np.log(rate) + (1 - rate) * np.log(1 - rate))
    )


def test_gauc_leaves_out_groups_of_one_class():
    label, score, weight, group = drawn(3)
    groups = [group == g for g in set(group) if len(set(label[group == g])) == 2]
    each = [oracle.roc_auc_score(label[g], score[g], sample_weight=weight[g]) for g in groups]
    expected = np.average(each, weights=[weight[g].sum() for g in groups])
    assert len(groups) < len(set(group))
    assert metrics.gauc(label, score, weight, group) == pytest.approx(expected)


def test_tiny_scores_one_class_and_relative_auc():
    assert metrics.auc(np.array([0, 0, 1, 1]), np.array([0.001, 0.002, 0.003, 0.004])) == 1
    found = CLICK.summarize(np.zeros(3), np.full(3, 0.2), np.ones(3), np.arange(3))
    assert [found[key] for key in ("auc", "gauc", "rig", "predicted_over_observed")] == [None] * 4
    assert found["calibration_error"] == pytest.approx(0.2)
    assert metrics.relative_auc(0.8, 0.7) == pytest.approx(0.5)
