import sys

import numpy as np
import pytest

import clickforest
from clickforest.cli import views
from clickforest.pipeline.stored.records import Records
from clickforest.selection import comparison
from clickforest.selection.comparison import compare


@pytest.fixture(autouse=True)
def without_catboost(monkeypatch):
    """As if it were not installed. Its trees are slow, and test_boosted.py trains them."""
    monkeypatch.setitem(sys.modules, "catboost", None)


@pytest.fixture
def only_baselines(monkeypatch):
    monkeypatch.setattr(comparison, "suited", lambda *_: [])


def test_models_that_see_the_interaction_win_without_a_test_row(small, frame, monkeypatch, capsys):
    splits, read = set(), Records.raw_blocks
    monkeypatch.setattr(Records, "raw_blocks", lambda r, s, b: splits.add(s) or read(r, s, b))
    result = compare(small, ["deepfm"], changes={"data.test": frame[:50], "group": "a"})
    assert splits == {"train", "valid"}
    found = {standing.model: standing for standing in result.standings}
    assert set(list(found)[:2]) == {"deepfm", "lightgbm"}
    assert [s.verdict for s in result.standings] == ["best", "noise", "worse", "worse"]
    rate = frame.click[2400:].mean()
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert found["constant"].loss == pytest.approx(entropy)
    assert found["lr"].parameters < found["deepfm"].parameters < 1000  # the job's own sizes
    assert found["deepfm"].latency_us > 0
    relative = (found["deepfm"].auc - 0.5) / (found["lr"].auc - 0.5) - 1
    assert (found["deepfm"].relative_auc, found["lr"].relative_auc) == (pytest.approx(relative), 0)
    views.comparison(result)
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("within noise", "relative to lr", f"{relative:+.2%}"))
    best, constant = found["deepfm"].within_groups, found["constant"].within_groups
    assert constant["gauc"] == 0.5 and all(best[key] > constant[key] for key in best)
    assert all(words in printed for words in ("NDCG@10", "MRR", f"{best['ndcg_at_10']:.4f}"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("deepfn", "did you mean 'deepfm'"),
        ("din", "sequence"),
        ({"name": "fm", "wdth": 1}, "wdth"),
        ("catboost", "not installed; .* `catboost` extra"),
    ],
)
def test_a_wrong_model_is_refused_before_any_work(small, tmp_path, model, message):
    with pytest.raises(clickforest.UserError, match=message):
        compare(small, ["deepfm", model], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_regression(small, frame, capsys):
    rated = frame.assign(click=100 + 5.0 * frame.a + frame.click)
    changes = {"task": "regression", "data.train": rated[:2400], "data.valid": rated[2400:]}
    result = compare(small, "lr", changes=changes)
    last = result.standings[-1]
    assert (last.model, last.auc, last.verdict) == ("constant", None, "worse")
    assert last.loss == pytest.approx(rated.click[2400:].var(ddof=0), rel=1e-4)
    views.comparison(result)
    printed = capsys.readouterr().out
    assert "AUC" not in printed and "Within each group" not in printed


def test_one_class_and_dropped_negatives(small, frame, capsys, only_baselines):
    changes = {"data.valid": frame[frame.click == 0][:200], "negative_rate": 0.3}
    result = compare(small, "lightgbm", changes=changes)
    losses = {standing.model: standing.loss for standing in result.standings}
    assert losses["constant"] == pytest.approx(-np.log(1 - frame.click.mean()), abs=0.08)
    assert losses["lightgbm"] < 0.55
    views.comparison(result)
    assert "only one class" in capsys.readouterr().out
