import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import clickforest
from clickforest.selection import comparison
from clickforest.selection.boosted import RawColumns, train_boosted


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
    columns = RawColumns(records.schema, rows)
    matrix = columns(rows).toarray()
    x, y, _ = matrix[:, 0]
    found = [list(column) for column in matrix.T]
    ids, amounts = [[x, 0, y], [y, 0, 0], [x, 0, 0]], [[3, 0, 1], [2, 1, 0], [1, 1, 0], [1, 0, 1]]
    assert [found[i] for i in columns.categorical] == [[x, y, x], *ids]
    assert all(column in found for column in amounts)
    numbers = [column for i, column in enumerate(found) if i not in columns.categorical]
    assert numbers.count([2, 0, 0]) == 2  # the count of x, and that of the candidate


@pytest.mark.parametrize("task", ["click", "regression"])
def test_both_libraries_reach_the_weighted_means(task, tmp_path, monkeypatch):
    """Clicks weigh three times as much, so ignoring weights or dropped rows gives other means."""
    random = np.random.default_rng(0)
    a, tagged = random.integers(3, size=6000), random.integers(2, size=6000)
    rate = np.where((a == 1) ^ tagged, 0.6, 0.1)
    click = random.binomial(1, rate)
    frame = pd.DataFrame(
        {"a": a, "tags": np.where(tagged, "p|q", "q"), "y": click, "weight": 1 + 2 * click}
    )
    best, valid = (3 * rate / (1 + 2 * rate))[4000:], frame[4000:]
    job = {
        "data": {"train": frame[:4000], "valid": valid, "test_fraction": 0},
        "label": "y",
        "weight": "weight",
        "task": task,
        "train": {"calibrate": False},
    }
    if task == "click":
        job |= {"features": {"a": "categorical", "tags": "set"}, "negative_rate": 0.3}
        expected = log_loss(valid.y, best, sample_weight=valid.weight)
    else:
        job |= {"features": {"a": "categorical", "tags": "categorical"}}
        expected = np.average((valid.y - best) ** 2, weights=valid.weight)
    monkeypatch.setattr(comparison, "suited", lambda *_: [])
    monkeypatch.chdir(tmp_path)
    found = {one.model: one for one in comparison.compare(job, "catboost").standings}
    assert found.keys() == {"catboost", "lightgbm", "constant"}
    assert found["catboost"].loss == pytest.approx(expected, rel=0.02)
    assert found["lightgbm"].loss == pytest.approx(expected, rel=0.02)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("features", [{"a": "categorical"}, {"a": "set"}])
def test_with_no_column_that_varies_the_trees_give_the_mean(features, tmp_path):
    frame = pd.DataFrame({"a": "same", "y": [1, 0, 0, 0] * 10})
    data = {"train": frame, "valid": frame, "test_fraction": 0}
    records = clickforest.prepare({"data": data, "label": "y", "features": features}, tmp_path)
    candidate = train_boosted("catboost", records, records.sample("valid"), 0)
    np.testing.assert_allclose(candidate.logits, np.log(1 / 3), rtol=1e-5)
