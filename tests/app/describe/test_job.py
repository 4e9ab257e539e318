import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from clickforest.describe import describe
from clickforest.pipeline.features import parse_feature
from clickforest.runtime.errors import UserError

ROWS = 1500
WORDS = ["red", "oak", "door", "steel", "lamp", "small", "paint", "hinge", "wall", "tile"]


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    click = (rng.random(ROWS) < 0.3).astype(int)
    seconds = np.sort(rng.integers(1_700_000_000, 1_701_000_000, ROWS))

    def lists(pool, most):
        return [list(rng.choice(pool, rng.integers(1, most))) for _ in range(ROWS)]

    return pd.DataFrame(
        {
            "click": click,
            "userID": rng.integers(1, 200, ROWS),
            "item": rng.integers(1, 300, ROWS),
            "shelf": rng.integers(1, 40, ROWS),
            "a": rng.choice(rng.integers(10_000, 99_999, 80), ROWS),
            "b": rng.choice(["00501", "02134", "90210"], ROWS),
            "c": rng.geometric(0.1, ROWS),
            "user_age": rng.integers(18, 70, ROWS),
            "price": rng.lognormal(size=ROWS).round(2),
            "city": rng.choice(["New York", "Oslo", "Rio de Janeiro"], ROWS),
            "tags": lists(WORDS, 4),
            "history": lists(np.arange(1, 300), 9),
            "embedding": list(rng.normal(size=(ROWS, 3)).round(3)),
            "query": [" ".join(words) for words in lists(WORDS, 4)],
            "about": [", and ".join(words) for words in lists(WORDS, 9)],
            "shown_at": pd.to_datetime(seconds, unit="s", utc=True),
            "signup_ts": rng.choice(seconds, ROWS) * 1000,
            "row": np.arange(ROWS),
            "request": [f"{n:x}" for n in rng.integers(2**62, size=ROWS)],
            "version": "v1",
            "nothing": None,
            "dwell": click * rng.exponential(size=ROWS),
            "click_time": np.where(click, seconds, np.nan),
            "bought": click * (rng.random(ROWS) < 0.1),
            "stars": np.where(click, 4, 1) + rng.random(ROWS),
            "hint": click + rng.normal(size=ROWS),
        }
    )


def job_of(source, label="click", **options):
    job = yaml.safe_load(describe(source, label, **options))
    for name, spec in job["features"].items():
        parse_feature(name, spec)
    return job


def saved(frame, folder, form):
    path = folder / f"log.{form}"
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        lists = frame.columns.intersection(["tags", "history", "embedding"])
        joined = {name: ["|".join(map(str, cell)) for cell in frame[name]] for name in lists}
        frame.assign(**joined).to_csv(path)
    return path


@pytest.mark.parametrize("form", ["csv.gz", "jsonl", "parquet", "frame"])
def test_every_kind_is_found_in_every_format(log, tmp_path, form):
    source = log if form == "frame" else saved(log, tmp_path, form)
    mark = {"separator": "|"} if form == "csv.gz" else {}
    job = job_of(source)
    features = job.pop("features")
    assert features["item_counts"] == {"kind": "counter", "by": "item"}
    from_columns = {n: f for n, f in features.items() if not (isinstance(f, dict) and "by" in f)}
    assert from_columns == {
        **dict.fromkeys(["userID", "item", "shelf", "a", "b", "city"], "categorical"),
        **dict.fromkeys(["c", "user_age", "price", "hint"], "numeric"),
        "tags": {"kind": "set", **mark} if mark else "set",
        "history": {"kind": "sequence", "of": "item", **mark},
        "embedding": {"kind": "vector", "size": 3, **mark},
        "query": "text",
        "about": "text",
        "overlap": {"kind": "overlap", "of": ["query", "about"]},
        "shown_at": "time",
        "signup_ts": {"kind": "time", "unit": "ms"},
    }
    data = {} if form == "frame" else {"data": {"train": str(source)}}
    assert job == {**data, "label": "click", "group": "userID", "time": "shown_at", "model": "din"}


def test_what_is_left_out_has_its_reason(log):
    text = describe(log.assign(nested=[{"a": 1}] * ROWS), "click")
    reasons = {"row": "a row id", "request": "a row id", "version": "always 'v1'"}
    reasons |= {"nothing": "always blank", "nested": "no feature kind"}
    reasons |= dict.fromkeys(["dwell", "click_time", "bought", "stars"], "a leak")
    for name, reason in reasons.items():
        assert f"# {name}: {reason}" in text


def test_a_logged_score_is_left_out(log):
    chance = np.random.default_rng(1).random(ROWS).round(3)
    scores = dict.fromkeys(["probability", "predictedCTR", "rain_probability"], chance)
    job = job_of(log[["click", "item"]].assign(**scores, prediction=chance * 90))
    assert list(job["features"]) == ["item", "rain_probability", "prediction"]


def test_regression_and_its_leaks(log):
    job = job_of(log[["price", "item"]].assign(cents=log.price * 100), "price")
    assert (job["task"], list(job["features"])) == ("regression", ["item"])


@pytest.mark.parametrize(
    ("negative", "positive", "listed"),
    [("-1", "1", False), ("False", "True", False), ("low", "high", True), ("1", "2", True)],
)
def test_labels(log, negative, positive, listed):
    job = job_of(log[["item"]].assign(click=np.where(log.click, positive, negative)))
    expected = ([positive], [negative]) if listed else (None, None)
    assert (job.get("positive"), job.get("negative")) == expected


def test_a_denial_is_negative_even_if_rare(log):
    job = job_of(log[["item"]].assign(click=np.where(log.click, "no_click", "click")))
    assert job["positive"] == ["click"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "b", "c"], "has 3 values"), ([1], "always '1'"), ([0, 1] * 749 + [1, 7], "value, 7")],
)
def test_labels_that_cannot_be_learned(log, labels, message):
    with pytest.raises(UserError, match=message):
        describe(log[["item"]].assign(click=np.resize(labels, ROWS)), "click")


def test_a_file_with_no_header(log, tmp_path, monkeypatch):
    rows = zip(log.c, log.city, np.where(log.click, ">50", "<=50"), strict=True)
    lines = [f"{'?' if c == 3 else c}, {city}, {word}" for c, city, word in rows]
    (tmp_path / "log").write_text("\n".join(["A title", *lines]))
    monkeypatch.chdir(tmp_path)
    job = job_of("log", "-1")
    names = ["column_1", "column_2", "label"]
    assert job["data"] == {"train": str(tmp_path / "log"), "columns": names, "missing": ["?"]}
    assert job["features"] == {"column_1": "numeric", "column_2": "categorical"}
    assert job == job_of("log", "3") == job_of("log", "label", columns=names)
    with pytest.raises(UserError, match=r"no header.*position"):
        describe("log", "label")
    with pytest.raises(UserError, match="has 3 columns"):
        describe("log", "0")


def test_a_position_in_a_file_with_a_header(log, tmp_path):
    log[["click", "price"]].to_csv(tmp_path / "log", sep=";", decimal=",", index=False)
    job = job_of(tmp_path / "log", "1")
    assert (job["label"], job["features"]) == ("click", {"price": "numeric"})
    assert job["data"]["decimal"] == ","


def test_lists_as_pandas_prints_them(log, tmp_path):
    log[["click", "embedding"]].assign(z=[[n % 7, n % 5] for n in log.item]).to_csv(
        tmp_path / "log"
    )
    features = job_of(tmp_path / "log")["features"]
    assert (features["embedding"]["size"], features["z"]["kind"]) == (3, "set")


def test_images_are_looked_for_beside_the_data(log, tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.png").touch()
    pictures = [f"{number % 3}.png" for number in log.item]
    frame = log[["click"]].assign(here=pictures, gone=[f"x/{name}" for name in pictures])
    job = job_of(saved(frame, tmp_path, "csv"))
    assert (job["features"], job["model"]) == ({"here": "image"}, "deepctr")


@pytest.mark.parametrize("pattern", ["%y%m%d%H", "%d/%m/%Y %H:%M", "%m/%d/%Y"])
def test_time_formats(log, pattern):
    job = job_of(log[["click"]].assign(hour=log.shown_at.dt.strftime(pattern)))
    assert job["features"] == {"hour": {"kind": "time", "format": pattern}}
    assert ("time" in job) == pattern.startswith("%y")


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m%d%H"])
def test_rising_dates_of_digits_get_their_format_under_any_name(log, pattern):
    job = job_of(log[["click"]].assign(x=log.shown_at.dt.strftime(pattern).astype(int)))
    assert job["features"] == {"x": {"kind": "time", "format": pattern}}


def test_a_date_that_reads_two_ways_is_not_guessed(log):
    text = describe(log[["click", "item"]].assign(d=["01/02/2024", "03/02/2024"] * 750), "click")
    assert "# d: day and month cannot be told apart" in text


def test_text_alone_gets_the_text_model(log):
    assert job_of(log[["click", "query", "about"]])["model"] == "deep_crossing"
    assert job_of(log[["click", "item"]])["model"] == "deepfm"


def test_bad_rows_and_twin_columns_are_pointed_out(tmp_path):
    with open(tmp_path / "log", "w", newline="") as file:
        csv.writer(file).writerows([["y", "a", "b", "b"], "0xab", "1zba", "0", ["", *"xab"]])
    text = describe(tmp_path / "log", "y")
    assert "line 4: 1 cells instead of 4" in text
    assert "1 of the rows have no label" in text
    assert "# b: several columns" in text


odd_names = st.text(min_size=1) | st.sampled_from(
    ["no", "1e3", "a\nmodel: x", "<<", "é" * 2000, "a\x85b"]
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(odd_names.filter(str.strip), min_size=3, max_size=3, unique=True))
def test_any_name_survives_as_a_key_and_stays_inside_a_comment(names):
    label, feature, constant = names
    text = describe(pa.table({label: [0, 1], feature: ["a", "b"], constant: [label] * 2}), label)
    expected = {"label": label, "features": {feature: "categorical"}, "model": "deepfm"}
    assert yaml.safe_load(text) == expected
    assert text.replace("\n", "").isprintable()


def test_no_heavy_library_is_imported(log, tmp_path):
    script = (
        "import sys; from clickforest.describe import describe; describe(sys.argv[1], 'click');"
        "print({'tensorflow', 'apache_beam', 'sklearn', 'numba'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, saved(log, tmp_path, "csv")]
    assert subprocess.check_output(command, text=True) == "set()\n"
