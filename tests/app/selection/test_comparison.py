import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import clickforest
from clickforest.cli import selection as commands
from clickforest.pipeline.records import Records
from clickforest.selection import comparison, contestants
from clickforest.selection.comparison import compare


@pytest.fixture
def only_baselines(monkeypatch):
    monkeypatch.setattr(comparison, "suited", lambda *_: [])


def test_models_that_see_the_interaction_win_without_a_test_row(small, frame, monkeypatch, capsys):
    splits, read = set(), Records.read
    monkeypatch.setattr(Records, "read", lambda r, s, b: splits.add(s) or read(r, s, b))
    result = compare(small, ["deepfm"], changes={"data.test": frame[:50]})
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
    commands._show(result)
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("within noise", "relative to lr", f"{relative:+.2%}"))


@pytest.mark.parametrize(
    ("model", "message"),
    [("deepfn", "did you mean 'deepfm'"), ("din", "sequence"), ({"name": "fm", "wdth": 1}, "wdth")],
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
    commands._show(result)
    assert "AUC" not in capsys.readouterr().out


def test_one_class_and_dropped_negatives(small, frame, capsys, only_baselines):
    changes = {"data.valid": frame[frame.click == 0][:200], "negative_rate": 0.3}
    result = compare(small, "lightgbm", changes=changes)
    losses = {standing.model: standing.loss for standing in result.standings}
    assert losses["constant"] == pytest.approx(-np.log(1 - frame.click.mean()), abs=0.08)
    assert losses["lightgbm"] < 0.55
    commands._show(result)
    assert "only one class" in capsys.readouterr().out


def test_lightgbm_sees_lists(tmp_path):
    frame = pd.DataFrame(
        {"item": list("xyx"), "past": ["x|y|x", "", "y"], "tags": ["p|q", "q", ""], "y": [1, 0, 0]}
    )
    features = {
        "item": {"kind": "categorical", "min_count": 1},
        "past": {"kind": "sequence", "of": "item", "separator": "|"},
        "tags": {"kind": "set", "separator": "|", "min_count": 1},
    }
    data = {"train": frame, "valid": frame, "test_fraction": 0}
    records = clickforest.prepare({"data": data, "label": "y", "features": features}, tmp_path)
    rows = records.sample("valid").encoded
    columns = contestants.RawColumns(records.schema, rows)
    matrix = columns(rows).toarray()
    x, y, _ = matrix[:, 0]
    found = [list(column) for column in matrix.T]
    ids, amounts = [[x, 0, y], [y, 0, 0], [x, 0, 0]], [[3, 0, 1], [2, 1, 0], [1, 1, 0], [1, 0, 1]]
    assert [found[i] for i in columns.categorical] == [[x, y, x], *ids]
    assert all(column in found for column in amounts)
    numbers = [column for i, column in enumerate(found) if i not in columns.categorical]
    assert numbers.count([2, 0, 0]) == 2  # the count of x, and that of the candidate


@pytest.mark.parametrize("words", ["fm,din,lr", "fm din lr", "fm --models din,lr"])
def test_models_may_be_listed_in_any_way(words, monkeypatch):
    seen, app = [], typer.Typer()
    app.command()(commands.compare)
    monkeypatch.setattr(comparison, "compare", lambda job, models, *_: seen.append(models))
    monkeypatch.setattr(commands, "_show", print)
    assert CliRunner().invoke(app, ["job.yaml", "--models", *words.split()]).exit_code == 0
    assert seen == [["fm", "din", "lr"]]
