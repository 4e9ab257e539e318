"""Which nights' versions reach service."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import clickforest
from clickforest import UserError
from clickforest.cli import app
from tests import nights
from tests.nights import retrain

SITE, ROWS = nights.Site(users=300, items=60), 6000
ROW = {"user": "u1", "item": "i15", "site": "s3", "price": 20}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "run"
    assert retrain(SITE.day(0, ROWS, 0.19), folder)["published"]
    return folder


@pytest.fixture
def folder(first_night, tmp_path):
    return shutil.copytree(first_night, tmp_path / "run")


def in_service(folder):
    engines = [sorted(p.name for p in (folder / e).iterdir()) for e in ("forest", "savedmodel")]
    files = [(folder / name).read_bytes() for name in ("metrics.json", "network/weights-0.npz")]
    return engines, files, clickforest.load(folder).score(ROW)


@pytest.mark.parametrize("warm", [False, True])
def test_a_day_without_clicks_is_refused(folder, warm):
    before = in_service(folder)
    with pytest.raises(UserError, match="'click' has no clicks in the training rows"):
        retrain(SITE.day(1, ROWS).assign(click=0), folder, warm)
    assert in_service(folder) == before


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("few clicks", "the click rate went from 0.1"),
        ("shuffled labels", "may be shuffled"),
        ("reversed labels", "the click rate went from 0.1"),
        ("a blank column", "'item' is blank in 100% of rows"),
        ("renamed ids", "100% of the values of 'user' are new"),
        ("another unit", "of 'price' are the same, or in one bucket"),
        ("doubled rows", "50% of the rows are repeats"),
        ("a leak", "may now give the label away"),
    ],
)
def test_a_broken_day_is_held_back(folder, fault, reason):
    before = in_service(folder)
    summary = retrain(nights.FAULTS[fault](SITE.day(1, ROWS, 0.19)), folder)
    assert (summary["published"], summary["version"]) == (False, 2)
    assert reason in summary["reason"]
    assert in_service(folder) == before
    assert summary.keys() == json.loads((folder / "metrics.json").read_text()).keys()


def test_the_command_fails_with_the_reason_and_the_next_night_is_published(folder, tmp_path):
    nights.FAULTS["shuffled labels"](SITE.day(1, ROWS)).to_csv(tmp_path / "day.csv", index=False)
    job = nights.job(str(tmp_path / "day.csv"), str(folder))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    for _ in range(2):
        result = CliRunner().invoke(app, ["run", str(tmp_path / "job.yaml"), "--out", str(folder)])
        assert result.exit_code == 3
        assert "Version 2 is not published: neither version 1 nor" in result.stderr
    assert "was held back" in (folder / "reports/2/report.html").read_text()
    assert retrain(SITE.day(2, ROWS), folder)["version"] == clickforest.load(folder).version == 3


def test_shuffled_training_labels_beside_sound_held_out_files(folder):
    shuffled = nights.FAULTS["shuffled labels"](SITE.day(1, ROWS, 0.19))
    data = {"train": shuffled, "valid": SITE.day(1, 2000, 0.19, 1), "test_fraction": 0}
    assert "training rows, whose labels may be shuffled" in retrain(data, folder)["reason"]


def test_reversed_labels_at_an_even_rate(tmp_path):
    retrain(SITE.day(0, 3000, 0.5), tmp_path)
    reversed_day = nights.FAULTS["reversed labels"](SITE.day(1, 3000, 0.5))
    assert "may be reversed" in retrain(reversed_day, tmp_path)["reason"]


def test_a_fall_of_the_click_rate_is_published_and_followed(folder):
    assert retrain(SITE.day(1, ROWS, 0.07), folder)["published"]
    fresh = SITE.day(1, 5000, 0.07, draw=1)
    for engine in ("forest", "savedmodel"):
        assert clickforest.predict(folder, fresh, engine).mean() == pytest.approx(0.07, rel=0.15)


def test_a_weaker_model_loses_the_paired_test_on_the_rows_that_neither_learned(folder):
    log, held_out = SITE.day(0, ROWS, 0.19), SITE.day(0, 3000, 0.19, draw=1)
    data = {"train": log, "valid": held_out, "test": log[:1000]}
    summary = retrain(
        data, folder, warm=False, features={"site": "categorical", "price": "numeric"}
    )
    assert "it is worse than version 1" in summary["reason"]
    assert summary["comparison"]["rows"] == pytest.approx(3000 + 0.2 * 1000, abs=40)

    summary = retrain({"train": log, "valid": held_out, "test_fraction": 0}, folder, warm=False)
    scores = clickforest.load(folder, version=1).score_many(held_out)
    expected = -np.log(np.where(held_out.click, scores, 1 - scores)).mean()
    assert summary["comparison"]["loss_in_service"] == pytest.approx(expected, rel=1e-6)


def test_a_first_model_is_held_back_only_if_a_constant_beats_it(tmp_path):
    assert retrain(SITE.day(0, 300), tmp_path / "small")["published"]
    log = SITE.day(0, 4000, 0.5)
    data = {"train": log[:2000], "test": log[2000:].assign(click=1 - log.click)}
    assert "worse than a constant" in retrain(data, tmp_path / "wrong")["reason"]
    assert not (tmp_path / "wrong" / "forest").exists()


def test_a_file_or_some_hours_without_clicks(tmp_path):
    days = [SITE.day(number, 1500) for number in range(3)]
    days[1]["click"] = 0
    for number, day in enumerate(days):
        day.to_csv(tmp_path / f"{number}.csv", index=False)
    reason = retrain(str(tmp_path / "*.csv"), tmp_path / "files")["reason"]
    assert "1.csv is 0, unlike" in reason
    reason = retrain(pd.concat(days), tmp_path / "hours", time="time")["reason"]
    assert "the rows from time 17041" in reason


@pytest.mark.parametrize("time", [None, "time"])
def test_labels_that_fade_out_towards_the_end_of_the_day(folder, time):
    log = SITE.day(1, 2 * ROWS, 0.19)
    joined = np.random.default_rng(0).random(len(log)) < np.linspace(2.5, 0, len(log))
    reason = retrain(log.assign(click=log.click * joined), folder, time=time)["reason"]
    assert "of the expected clicks: labels may be late" in reason


def test_a_sound_day_may_be_sorted_by_its_label_or_by_a_feature(folder):
    for day, column in enumerate(["click", "item"], 1):
        assert retrain(SITE.day(day, ROWS, 0.19).sort_values(column), folder)["published"]


def test_sampled_and_weighted_views_are_no_change_of_the_rate(tmp_path):
    for day in range(2):
        log = SITE.day(day, 40_000, 0.02)
        kept = log[(log.click == 1) | (log.index % 20 == 0)]
        assert retrain(kept.assign(w=20 - 19 * kept.click), tmp_path, weight="w")["published"]


@pytest.mark.parametrize("fault", ["few clicks", "a leak", "doubled rows"])
def test_a_window_is_held_back_for_as_long_as_it_has_the_broken_day(folder, fault):
    days = [SITE.day(number, ROWS, 0.19) for number in range(4)]
    window = [days[0], nights.FAULTS[fault](days[1]), *days[2:]]
    for last in (2, 4):
        assert not retrain(pd.concat(window[:last]), folder)["published"]
    assert retrain(pd.concat(days), folder)["published"]


def test_ids_that_are_new_every_day_are_held_back_once(folder):
    logs = [SITE.day(day, ROWS, 0.19) for day in (1, 2, 3)]
    runs = [
        retrain(log.assign(user=log.user + str(day)), folder)
        for day, log in zip("abc", logs, strict=True)
    ]
    assert [summary["published"] for summary in runs] == [False, True, True]
