import re

import numpy as np
import pandas as pd
import pytest

from clickforest.describe import describe, sample

ROWS = 100_000


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sample, "_ROWS", 20_000)
    monkeypatch.setattr(sample, "_PIECE_BYTES", 50_000)


def drawn(rate):
    random = np.random.default_rng(0)
    click = 1 * (np.arange(ROWS) < rate * ROWS)
    dwell = click * random.integers(1, 99, ROWS)
    return pd.DataFrame({"click": click, "item": random.integers(50, size=ROWS), "x": dwell})


@pytest.mark.parametrize("rate", [0.1, 0.3])
@pytest.mark.parametrize("form", ["frame", "log.csv.gz", "log.parquet", "two files"])
def test_a_log_sorted_by_label_is_sampled_all_over(tmp_path, form, rate):
    log = drawn(rate)
    source = {"frame": log, "two files": tmp_path}.get(form, tmp_path / form)
    if form == "two files":
        log[log.click == 1].to_csv(tmp_path / "clicks.csv", index=False)
        log[log.click == 0].to_csv(tmp_path / "views.csv", index=False)
    elif form == "log.parquet":
        log[::-1].to_parquet(source, index=False)
    elif form == "log.csv.gz":
        log[::-1].to_csv(source, index=False)
    text = describe(source, "click")
    rows = re.search(r"from ([\d,]+) rows from all over the log", text)[1]
    assert 10_000 < int(rows.replace(",", "")) < 21_000
    assert float(re.search(r"([\d.]+)% positive", text)[1]) == pytest.approx(100 * rate, abs=1.5)
    assert "# x: a leak" in text


def test_a_few_clicks_at_the_very_end_are_found(tmp_path):
    log = drawn(0.0005)[::-1]
    log.assign(click=np.where(log.click, "hit", "miss")).to_csv(tmp_path / "log", index=False)
    assert "positive: [hit]" in describe(tmp_path / "log", "click")


def test_a_mixed_log_is_read_only_at_its_start():
    assert "the first 20,000 rows" in describe(drawn(0.1).sample(frac=1, random_state=0), "click")
