import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from clickforest.pipeline.counting import totals
from clickforest.pipeline.counting.carry import carried
from clickforest.pipeline.counting.smoothing import Smoothing
from clickforest.pipeline.counting.totals import FOLDS, CountedRows, Counts
from clickforest.pipeline.measures.task import CLICK, REGRESSION

COMBINATIONS = [(0,), (0, 1), (0, 1, 2)]
RATES = Smoothing(CLICK, 0.3, 0.46)


def drawn(seed, rows=400, task=CLICK):
    random = np.random.default_rng(seed)
    ids = random.integers([[30], [4], [3]], size=(3, rows)).astype(np.uint32)
    label = random.random(rows) < 0.3 if task.has_classes else random.normal(5, 2, rows)
    weight, fold = random.uniform(0.2, 2, rows), random.integers(FOLDS, size=rows)
    return CountedRows(ids, label.astype(np.float32), weight.astype(np.float32), fold)


def counted(parts, smoothing=RATES, earlier=None):
    return Counts.of((), COMBINATIONS, lambda: parts, smoothing, earlier)


def frame_of(rows):
    return pd.DataFrame(rows.ids.T).assign(n=rows.weight, s=rows.weight * rows.label, f=rows.fold)


@pytest.mark.parametrize("smoothing", [RATES, Smoothing(REGRESSION, 5.0, 2.0)])
def test_a_row_gets_the_sums_of_the_other_folds_and_of_the_other_parts(smoothing):
    parts = [drawn(seed, task=smoothing.task) for seed in range(3)]
    counts = counted(parts, smoothing)
    own, everything = frame_of(parts[1]), pd.concat(map(frame_of, parts))
    found = counts.out_of_fold(parts[1])
    for i, (combination, prior) in enumerate(zip(COMBINATIONS, counts.priors, strict=True)):
        by = list(combination)
        whole = own[by].merge(everything.groupby(by)[["n", "s"]].sum().reset_index(), how="left")
        n, s = (whole[["n", "s"]] - own.groupby([*by, "f"])[["n", "s"]].transform("sum")).T.values
        mean = (s + prior * smoothing.mean) / (n + prior)
        rate = logit(mean) - logit(0.3) if smoothing is RATES else (mean - 5) / 2
        np.testing.assert_allclose(found[:, 2 * i + 1], rate, atol=1e-3)
        np.testing.assert_allclose(found[:, 2 * i], np.log1p(n * 48 / 47), atol=2e-3)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(0, FOLDS - 1), st.sampled_from([10**6, 150]))
def test_no_label_of_a_fold_changes_that_folds_features(seed, fold, most_keys):
    first, second = drawn(seed), drawn(seed + 1)
    own = second.fold == fold
    flipped = second._replace(label=np.where(own, 1 - second.label, second.label))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(totals, "MOST_KEYS", most_keys)
        before, after = (counted([first, part, first]) for part in (second, flipped))
    assert sum(len(each.keys) for each in before.totals) <= most_keys
    x, y = before.out_of_fold(second), after.out_of_fold(flipped)
    np.testing.assert_array_equal(x[own], y[own])
    assert not np.array_equal(x[~own], y[~own])


def test_a_full_table_keeps_the_frequent_keys_with_exact_sums(monkeypatch):
    parts = [drawn(seed) for seed in range(4)]
    for part in parts[1:]:
        part.ids[:, :40] = 77
    exact = counted(parts)
    monkeypatch.setattr(totals, "MOST_KEYS", 60)
    for kept, whole in zip(counted(parts).totals, exact.totals, strict=True):
        assert len(kept.keys) == 20
        assert whole.keys[whole.sums[0].argmax()] in kept.keys
        np.testing.assert_allclose(kept.sums, whole.sums_of(kept.keys))


def test_keys_whose_rows_agree_are_smoothed_less():
    rows = drawn(0, 5000)
    by_key = rows._replace(label=(rows.ids[0] < 9).astype(np.float32))
    assert counted([by_key]).priors[0] <= 3
    assert counted([rows]).priors[0] >= 50


def test_carried_counts_fade_and_follow_the_new_click_rate():
    rows = drawn(0, 5000)
    then = counted([rows])
    same = carried(then.table, RATES, 5000, RATES, 5000)
    lower = carried(then.table, RATES, 5000, RATES._replace(mean=0.1), 50)
    for old, faded, moved in zip(then.totals, same.totals, lower.totals, strict=True):
        np.testing.assert_allclose(faded.sums_of(old.keys), old.sums * np.exp(-0.2), 0.01, 0.03)
        assert moved.sums[0].sum() == pytest.approx(old.sums[0].sum(), rel=0.02)
        assert moved.sums[1].sum() / moved.sums[0].sum() == pytest.approx(0.1, abs=0.02)
    today = counted([rows], earlier=same)
    assert today.totals[0].sums[0].sum() == pytest.approx(1.819 * rows.weight.sum(), rel=0.01)
