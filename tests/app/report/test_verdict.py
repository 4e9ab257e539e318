import numpy as np
import pytest

from clickforest.pipeline.measures.task import CLICK, REGRESSION
from clickforest.report import slices, verdict
from clickforest.report.heldout import HeldOutRows


def separated(clicks, ratio=1.0):
    """Every click ranks above every other row, and scores add up to `ratio` times the clicks."""
    label = np.repeat([1.0, 0.0], [clicks, 99 * clicks])
    score = np.where(label, 0.5, (ratio - 0.5) / 99)
    return HeldOutRows(label, score, np.ones(len(label)), CLICK)


def verdicts(scored, extra_loss=0.0):
    loss = float(scored.losses().mean())
    measured = {"rows": len(scored.label), "auc": 1.0, "rig": 0.5, "rmse": 1.0, "log_loss": loss}
    forest = {"test": measured | {"log_loss": loss * (1 + extra_loss)}, "latency_us": 1}
    summary = {"engines": {"forest": forest, "savedmodel": {"test": measured, "latency_us": 9}}}
    found = verdict.findings(scored, summary, "test", [])
    return [verdict.headline(scored, measured, "test"), *found]


def test_twenty_clicks_earn_no_verdict_either_way():
    headline, calibration, engines = verdicts(separated(20, ratio=1.26), extra_loss=0.01)
    assert "not certain" in headline.lead and "only 20 clicks" in headline.text
    assert calibration.lead == "Calibration cannot be judged yet."
    assert [headline.tone, calibration.tone, engines.tone] == ["warn", "warn", "plain"]
    assert separated(20).auc().margin == pytest.approx(0.075)


def test_the_same_metrics_from_many_clicks_do():
    headline, calibration, engines = verdicts(separated(2000, ratio=1.26), extra_loss=0.01)
    assert "almost perfect" in headline.lead
    assert calibration.lead == "Scores run high."
    assert "less accurate" in engines.lead
    assert [found.tone for found in verdicts(separated(2000))[1:]] == ["good", "good"]


def test_one_heavy_click_leaves_few_that_count():
    scored = separated(2000)
    scored.weight[0] = 5000
    assert "cannot be judged" in verdicts(scored)[0].lead


def test_a_mostly_zero_target_is_judged_by_its_other_rows():
    found = verdicts(separated(20, ratio=1.26)._replace(task=REGRESSION))
    assert "good" not in [finding.tone for finding in found]


def test_scores_that_are_a_fifth_too_high_are_hardly_ever_called_right():
    random, called_right = np.random.default_rng(0), 0
    for rows in [2000, 10_000, 20_000] * 50:
        label = 1.0 * (random.random(rows) < 0.01)
        scored = HeldOutRows(label, np.full(rows, 0.012), np.ones(rows), CLICK)
        called_right += any("right" in finding.lead for finding in verdicts(scored))
    assert called_right <= 2


def test_a_slice_with_a_few_clicks_has_no_auc():
    scored = separated(50)
    assert slices._measure("", scored, np.arange(5000) >= 47).quality is None
    assert slices._measure("", scored, np.arange(5000) >= 20).quality.value == 1


def test_the_lift_needs_clicks_and_has_its_interval():
    def lift(rows):
        """Half of the clicks lie in the top tenth."""
        place = np.arange(rows)
        label = 1.0 * (place % np.where(place < rows // 10, 10, 90) == 0)
        found = verdicts(HeldOutRows(label, np.linspace(0.1, 0.001, rows), np.ones(rows), CLICK))
        return [finding.text for finding in found if finding.lead.startswith("The top")]

    assert lift(20_000) == ["They hold 50% ± 5% of all clicks."]
    assert lift(1000) == []
