"""Each row's weight is its number, by which it is found again in the records."""

import functools

import numpy as np
import pandas as pd
import pytest

import clickforest
from clickforest.pipeline import files
from clickforest.pipeline.prepare import prepare, sessions
from clickforest.pipeline.stored import learned
from clickforest.pipeline.stored.learned import LearnedRows
from clickforest.pipeline.stored.records import Records


def log(rows, users=10**9):
    random = np.random.default_rng(0)
    columns = {"click": random.integers(2, size=rows), "user": random.integers(users, size=rows)}
    return pd.DataFrame({**columns, "n": np.arange(1, rows + 1)})


def prepared(frame, folder, earlier=None, **more):
    """The records, and the numbers of each split's rows."""
    frame.to_csv(path := folder.with_suffix(".csv"), index=False)
    job = {"data": {"train": path}, "label": "click", "features": {"user": "categorical"}}
    job = clickforest.load_job(job | {"weight": "n", **more})
    prepare(job, folder, job.beam, "", learned=earlier and LearnedRows.load(earlier.folder))
    records = Records(folder)
    return records, {split: set(records.sample(split).weight.tolist()) for split in records.rows}


@pytest.mark.parametrize("time", [None, "t"])
def test_a_sessions_rows_lie_in_one_split(time, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "cut", functools.partial(files.cut, size=20_000))
    monkeypatch.setattr(sessions, "ROWS_PER_PARTITION", 2000)
    frame = log(6000).assign(visit=np.arange(6000) // 10)
    frame["t"] = frame.n + 300 * (frame.n % 10)  # a session lasts for hundreds of others
    _, numbers = prepared(
        frame.sample(frac=1, random_state=0), tmp_path / "a", session="visit", time=time
    )
    train, valid, test = (set(frame.visit[frame.n.isin(some)]) for some in numbers.values())
    assert len(train) + len(valid) + len(test) == 600
    assert min(len(train), len(valid), len(test)) > 30


@pytest.mark.parametrize(
    ("users", "most", "shuffled"), [(10**9, 10**6, True), (3, 10**6, False), (10**9, 5000, False)]
)
def test_learned_rows_are_not_split_off_again(users, most, shuffled, tmp_path, monkeypatch):
    monkeypatch.setattr(learned, "MOST_FINGERPRINTS", most)
    frame = log(16_000, users)
    yesterday, before = prepared(frame[:14_000], tmp_path / "a")
    window = frame[2000:].sample(frac=1, random_state=0) if shuffled else frame[2000:]
    _, today = prepared(window, tmp_path / "b", yesterday)
    held_out = today["valid"] | today["test"]
    assert len(held_out & before["train"]) < (learned.CONTEXT_ROWS if users == 3 else 1)
    unlearned = 2000 + 0.2 * 12_000
    assert len(held_out) == pytest.approx(0.6 * unlearned * min(most / 14_000, 1), rel=0.15)


def test_an_unrelated_log_is_split_as_if_there_were_no_earlier_one(tmp_path):
    frame = log(8000, users=3)
    yesterday, _ = prepared(frame[:4000], tmp_path / "a")
    assert (
        prepared(frame[4000:], tmp_path / "b", yesterday)[1]
        == prepared(frame[4000:], tmp_path / "c")[1]
    )


@pytest.mark.parametrize("rows_per_time", [1, 2000])
def test_a_split_by_time_is_made_among_the_new_rows(rows_per_time, tmp_path):
    frame = log(16_000).assign(t=np.arange(16_000) // rows_per_time)
    yesterday, _ = prepared(frame[:14_000], tmp_path / "a", time="t")
    assert yesterday.refit.rows["train"] == 14_000
    _, today = prepared(frame[2000:], tmp_path / "b", yesterday.refit, time="t")
    assert min(today["valid"] | today["test"]) > (14_800 if rows_per_time == 1 else 14_000)
    assert len(today["valid"]) == pytest.approx(600, rel=0.2)
