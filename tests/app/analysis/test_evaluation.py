import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

import clickforest
from clickforest import evaluate
from clickforest.analysis.histograms import Histogram
from clickforest.cli import analysis as commands


def fields(result):
    return {field.field: field for field in result.fields}


@pytest.mark.parametrize("engine", ["forest", "savedmodel"])
def test_metrics_are_those_of_scikit_learn(trained, later, engine):
    frame, result = pd.read_csv(later), evaluate(trained, later, engine)
    scores = clickforest.predict(trained, frame, engine)
    assert result.metrics["auc"] == pytest.approx(roc_auc_score(frame.click, scores))
    assert result.metrics["log_loss"] == pytest.approx(log_loss(frame.click, scores))
    users = [rows for _, rows in frame.assign(score=scores).groupby("user")]
    each = [ndcg_score([u.click], [u.score], k=10) for u in users if u.click.nunique() == 2]
    assert result.metrics["ndcg_at_10"] == pytest.approx(np.mean(each))
    summary = json.loads((trained / "metrics.json").read_text())
    assert result.before == summary["engines"][engine]["test"]
    assert max(field.drift for field in result.fields) < 0.03


def test_a_frame_gives_what_its_file_does(trained, later):
    assert evaluate(trained, pd.read_csv(later)) == evaluate(trained, later)


def test_planted_changes_are_found_in_their_fields(trained, later):
    frame = pd.read_csv(later)
    frame.loc[:1499, "device"] = "new"
    frame.loc[:599, "site"] = None
    found = fields(evaluate(trained, frame.assign(price=frame.price * 3)))
    assert (found["device"].unknown, found["device"].unknown_before) == (0.25, 0)
    assert (found["site"].blank, found["site"].blank_before) == (0.1, 0)
    assert {name for name in found if found[name].drift > 0.1} == {"device", "site", "price"}


def test_drift_is_the_stability_index_without_chance():
    def spread(counts):
        return Histogram(np.array([counts]), True, True)

    large = spread([500_000, 500_000]).drift(spread([200_000, 800_000]))
    assert large == pytest.approx(0.3 * np.log(2.5) + 0.3 * np.log(1.6), rel=1e-3)
    draws = np.random.default_rng(0).multinomial(200, [1 / 30] * 30, (50, 2))
    assert np.mean([spread(a).drift(spread(b)) for a, b in draws]) < 0.06  # 0.29 with chance in


def test_a_long_log_is_sampled_from_all_over(trained, later, tmp_path):
    frame = pd.read_csv(later)
    for click in (0, 1):
        frame[frame.click == click].to_csv(tmp_path / f"{click}.csv", index=False)
    result = evaluate(trained, tmp_path / "*.csv", max_rows=2000)
    assert (result.rows, result.metrics["rows"]) == (6000, 2000)
    assert result.metrics["auc"] == pytest.approx(evaluate(trained, later).metrics["auc"], abs=0.04)
    assert "a random 2,000 of the 6,000" in result.notes[0]


def test_without_its_own_records_it_says_so(trained, linear, later, tmp_path):
    shutil.copytree(trained / "forest", tmp_path / "forest")
    assert "records is not there" in evaluate(tmp_path, later).notes[0]
    shutil.copytree(linear / "records", tmp_path / "records")
    result = evaluate(tmp_path, later)
    assert "holds other data" in result.notes[0]
    assert fields(result)["user"].drift is None and fields(result)["user"].unknown > 0


def test_an_absent_group_is_only_a_note(linear, later):
    result = evaluate(linear, pd.read_csv(later).drop(columns="user"), "savedmodel")
    assert "gauc" not in result.metrics and "'user' is absent" in result.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="click"), "no column 'click'"),
        (lambda frame: frame[:0], "no rows"),
        (lambda frame: frame.assign(click=[0, 1, 7]), "row 2: column 'click'"),
        (lambda frame: frame.to_dict("records"), "a DataFrame or as paths"),
    ],
)
def test_mistakes_are_named(trained, later, change, message):
    with pytest.raises(clickforest.UserError, match=message):
        evaluate(trained, change(pd.read_csv(later, nrows=3)))


def test_the_command_prints_tables_or_json(trained, later, capsys):
    commands.evaluate(trained, [str(later)], as_json=True)
    printed = json.loads(capsys.readouterr().out)
    commands.evaluate(trained, [str(later)])
    assert f"{printed['metrics']['auc']:.4f}" in capsys.readouterr().out
