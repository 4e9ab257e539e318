import numpy as np
import pytest
from sklearn import linear_model

from clickforest.pipeline.measures import metrics
from clickforest.pipeline.measures.task import CLICK, REGRESSION


def test_calibration_is_logistic_regression_on_the_logit():
    random = np.random.default_rng(0)
    logits, weight = random.normal(3, 2, 20_000), random.random(20_000)
    label = (random.random(20_000) < metrics.sigmoid(0.5 * logits - 4)) * 1.0
    fitted = CLICK.calibration(logits, label, weight)
    expected = linear_model.LogisticRegression(C=1e9, tol=1e-9).fit(logits[:, None], label, weight)
    assert fitted == pytest.approx((expected.coef_[0, 0], expected.intercept_[0]), abs=0.01)
    assert (metrics.sigmoid(fitted(logits)) * weight).sum() == pytest.approx((label * weight).sum())
    assert CLICK.calibration(-logits, label, weight).slope > 0
    assert CLICK.calibration(logits, label * 0, weight) == (1, 0)
    line = REGRESSION.calibration(logits * 100, logits * 300 + 7, weight)
    assert line(np.array([0, 1000])) == pytest.approx([7, 3007], abs=3)
