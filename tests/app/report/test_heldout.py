import numpy as np
import pytest
from sklearn import metrics

from clickforest.charts import Axis, Chart, Series
from clickforest.pipeline.measures.task import CLICK
from clickforest.report import verdict
from clickforest.report.heldout import HeldOutRows


def drawn(seed, rows=2000, signal=1.0, shift=0.0):
    """Tied scores that are the true probabilities, unless `signal` or `shift` say otherwise."""
    random = np.random.default_rng(seed)
    logit = np.sort(random.normal(size=rows).round(1))[::-1]
    label = random.random(rows) < 1 / (1 + np.exp(1 - signal * logit))
    score = 1 / (1 + np.exp(1 - shift - logit))
    return HeldOutRows(label.astype(float), score, random.uniform(0.2, 3, rows), CLICK)


def test_curves_are_those_of_scikit_learn():
    label, score, weight, *_ = scored = drawn(0)
    false, true, _ = metrics.roc_curve(label, score, sample_weight=weight, drop_intermediate=False)
    np.testing.assert_allclose(scored.roc(), [false, true])
    precision, recall, _ = metrics.precision_recall_curve(label, score, sample_weight=weight)
    np.testing.assert_allclose(scored.precision_recall(), [recall[-2::-1], precision[-2::-1]])
    expected = metrics.roc_auc_score(label, score, sample_weight=weight)
    assert scored.auc().value == pytest.approx(expected)


@pytest.mark.parametrize("measure", [HeldOutRows.auc, HeldOutRows.bias, HeldOutRows.gain])
def test_errors_match_the_spread_over_fresh_samples(measure):
    values, errors = zip(*(measure(drawn(seed)) for seed in range(200)), strict=True)
    assert np.mean(errors) == pytest.approx(np.std(values), rel=0.15)


def test_bands_never_part_equal_scores():
    bands = drawn(0).bands(10)
    assert len(bands) == 10 and sum(len(band.label) for band in bands) == 2000
    assert all(bands[i].score.min() > bands[i + 1].score.max() for i in range(9))


@pytest.mark.parametrize(
    ("scored", "words"),
    [
        (drawn(0), "is clearly better"),
        (drawn(0, signal=0), "not clearly better"),
        (drawn(0, rows=20), "cannot be judged"),
        (drawn(0)._replace(label=np.zeros(2000)), "cannot be judged"),
    ],
)
def test_the_headline_follows_the_evidence(scored, words):
    assert words in verdict.headline(scored, {"rows": 1, "auc": 0.7, "rig": 0.1}, "test").lead


@pytest.mark.parametrize(("shift", "words"), [(0, "right"), (0.5, "high"), (-0.5, "low")])
def test_a_planted_bias_is_named(shift, words):
    found = verdict.findings(drawn(0, shift=shift), {"engines": {}}, "test", [])
    assert words in next(found).lead


@pytest.mark.parametrize("y", [[1, 2, 4], [0, 0, 0], [-3e9, 1e9, None], [0.47321, 0.47325, 0.4733]])
def test_points_lie_where_the_axis_says(y):
    laid = Chart("", "", Axis(""), Axis(""), Series("", [0, 1, 2], y))
    places, labels = zip(*laid.y.ticks[::-1], strict=True)
    values = [float(label.replace(",", "")) for label in labels]
    ((_, points, _),) = laid.drawn
    read = [np.interp(top, places, values) for _, top in points]
    assert read == pytest.approx([v for v in y if v is not None], abs=np.ptp(values) / 500)
