import collections
import functools
import gzip
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import clickforest
from clickforest import UserError
from clickforest.pipeline import files
from clickforest.pipeline.beam import shuffle
from clickforest.pipeline.layout.vocabulary import RESERVED, UNKNOWN
from clickforest.pipeline.prepare import fit

FEATURES = {"user": "categorical", "price": "numeric"}


def prepare(folder, train, data=None, **more):
    job = {"data": {"train": train, **(data or {})}, "label": "click", "features": FEATURES, **more}
    return clickforest.prepare(job, folder / f"run{len(list(folder.iterdir()))}")


def written(folder, text, name="log.csv"):
    (folder / name).write_text(text)
    return str(folder / name)


def lines(labels="01", rows=60):
    return ["click,user,price", *(f"{labels[i % 3 == 0]},u{i % 7},{i}" for i in range(rows))]


def content(records):
    """Everything that training would see, whatever the order of the rows."""
    rows = {}
    for split in records.rows:
        found = records.sample(split)
        table = np.column_stack([found.encoded.ids, found.encoded.values, found.label])
        rows[split] = sorted(map(bytes, table))
    return records.schema.tokens("user").to_pylist(), records.schema.features, rows


@pytest.fixture(scope="module")
def frame(log_file):
    return pd.read_csv(log_file)[:4000]


@pytest.fixture(scope="module")
def reference(frame, tmp_path_factory):
    return content(prepare(tmp_path_factory.mktemp("reference"), frame))


@pytest.mark.parametrize("partition", [10**6, 200])
def test_only_training_rows_are_fitted(frame, tmp_path, monkeypatch, partition):
    monkeypatch.setattr(fit, "TOKENS_PER_PARTITION", partition)
    later = frame.assign(user="new", price=1e6)
    features = {"user": {"kind": "categorical", "min_count": 3, "max_size": 50}, "price": "numeric"}
    records = prepare(tmp_path, frame, {"valid": later, "test": later}, features=features)
    counts = collections.Counter(frame.user)
    expected = sorted(counts, key=lambda user: (-counts[user], user))[:50]
    assert records.schema.tokens("user").to_pylist() == expected
    assert records.counts[RESERVED : RESERVED + 50].tolist() == [counts[user] for user in expected]
    assert max(records.schema.features["price"].edges) <= frame.price.max()
    assert set(records.sample("valid").encoded.ids[:, 0]) == {UNKNOWN}


@pytest.mark.parametrize("form", ["csv", "tsv.gz", "jsonl", "parquet", "many"])
def test_every_format_gives_the_same_records(frame, reference, tmp_path, form):
    path = tmp_path / f"log.{form}"
    if form == "many":
        for i in range(4):
            frame[i * 1000 : (i + 1) * 1000].to_csv(tmp_path / f"part{i}.csv", index=False)
        path = tmp_path / "part*.csv"
    elif form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, sep="," if form == "csv" else "\t", index=False)
    assert content(prepare(tmp_path, str(path))) == reference


@pytest.mark.parametrize("workers", [1, 3])
def test_beam_workers_pieces_and_partitions_change_nothing(
    frame, reference, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr(files, "cut", functools.partial(files.cut, size=20_000 * workers))
    monkeypatch.setattr(fit, "TOKENS_PER_PARTITION", 500)
    frame.to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(shuffle, "FAN_OUT", 2)
    beam = {"workers": workers}
    records = prepare(tmp_path, str(tmp_path / "log.csv"), beam=beam)
    assert len(list(records.folder.glob("train-*.tfrecord"))) > 2
    assert content(records) == reference


def test_a_mistake_inside_beam_is_one_message(tmp_path):
    path = written(tmp_path, "\n".join([*lines(), "1,u1,cheap"]))
    with pytest.raises(UserError, match=r"^\S*log.csv, line 62: column 'price': 'cheap' is not a"):
        prepare(tmp_path, path)


def test_equal_rows_reach_every_split(tmp_path):
    records = prepare(tmp_path, pd.DataFrame({"click": [0, 1] * 1500, "user": "a", "price": 1}))
    for split, share in {"train": 0.8, "valid": 0.1, "test": 0.1}.items():
        assert records.rows[split] == pytest.approx(3000 * share, rel=0.15)
        assert records.sample(split).label.mean() == pytest.approx(0.5, abs=0.1)


def test_a_split_by_time_keeps_the_future_out(frame, tmp_path):
    days = np.random.default_rng(0).integers(10, size=len(frame))
    timed = frame.assign(day=[f"2024-01-{day + 1:02}" for day in days], w=days + 1)
    records = prepare(tmp_path, timed, time="day", weight="w")
    found = {split: set(records.sample(split).weight) for split in records.rows}
    assert found == {"train": set(range(1, 9)), "valid": {9}, "test": {10}}
    with pytest.raises(UserError, match="too few distinct times in 'day'"):
        prepare(tmp_path, timed.assign(day="2024-01-01"), time="day")


def test_stock_tensorflow_reads_the_records(frame, tmp_path):
    records = prepare(tmp_path, frame)
    spec = json.loads((records.folder / "feature_spec.json").read_text())["features"]
    dataset = tf.data.TFRecordDataset([str(p) for p in records.folder.glob("valid-*.tfrecord")])
    parsed = tf.io.parse_example(
        list(dataset), dict.fromkeys(spec, tf.io.FixedLenFeature([], tf.string))
    )
    ours = records.sample("valid")
    for name, expected in {
        "ids": ours.encoded.ids,
        "values": ours.encoded.values,
        "label": ours.label,
    }.items():
        raw = tf.io.decode_raw(
            tf.strings.reduce_join(parsed[name]), tf.as_dtype(spec[name]["dtype"])
        )
        np.testing.assert_array_equal(tf.reshape(raw, spec[name]["shape"]), expected)


@pytest.mark.parametrize(
    "labels",
    [
        ("-1", "1"),
        ("false", "TRUE"),
        ("0.0", "1.0"),
        ("no", "Yes"),
        ("skip", "buy"),
        ("1", "2"),
        ("0.00", "1.00"),
    ],
)
def test_labels_in_other_words(tmp_path, labels):
    path = written(tmp_path, "\n".join(lines(labels)))
    assert prepare(tmp_path, path, {"valid": path, "test": path}).manifest.mean == pytest.approx(
        1 / 3
    )


@pytest.mark.parametrize("words", [("click", "no_click"), ("positive", "negative")])
def test_a_negated_word_is_never_the_click(tmp_path, words):
    path = written(tmp_path, "\n".join(lines(words)))
    assert prepare(tmp_path, path).label.positive == [words[0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("maybe,u1,1", "line 62: the label 'click' has a third value, 'maybe'"),
        ("-1,u1,1", "third value, '-1'"),
        (",u1,1", "line 62: column 'click': .* is no label"),
        ("1,u1", "line 62"),
        ("1,1.2E+19,1", "line 62: column 'user': .* exact id"),
    ],
)
def test_a_bad_row_stops_the_job_and_leaves_no_records(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, written(tmp_path, "\n".join([*lines(), line])))
    assert not list(tmp_path.glob("run*/*records*"))


def test_allowed_bad_rows_are_counted_and_kept(tmp_path):
    path = written(tmp_path, "\n".join([*lines(), "1,u1", "0,u2,ten", ",u3,1"]))
    records = prepare(tmp_path, path, {"max_bad_rows": 3})
    kept = [
        json.loads(line) for line in (records.folder / "rejects.jsonl").read_text().splitlines()
    ]
    assert [reject["line"] for reject in kept] == [62, 63, 64]
    assert (sum(records.rows.values()), records.manifest.rejected) == (60, 3)
    with pytest.raises(UserError, match="more than 2 rows are bad"):
        prepare(tmp_path, path, {"max_bad_rows": 2})


def test_a_cut_off_gzip_is_refused(frame, tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(frame.to_csv().encode())[:-500])
    with pytest.raises(UserError, match=r"log\.csv\.gz"):
        prepare(tmp_path, str(tmp_path / "log.csv.gz"))


def test_a_corrupt_image_names_its_line(tmp_path):
    path = clickforest.simulate(tmp_path / "log.csv", 50, kind="images")
    picture = tmp_path / pd.read_csv(path).picture[0]
    picture.write_bytes(picture.read_bytes()[:200])
    with pytest.raises(UserError, match=r"line 2: column 'picture': the image .* is not a whole"):
        prepare(tmp_path, str(path), features={"picture": "image"})


def test_useless_columns_are_named(frame, tmp_path, capfd):
    odd = frame.assign(row=range(len(frame)), same="x", blank=None, void=np.nan)
    features = dict.fromkeys(["row", "same", "blank"], "categorical") | {"void": "numeric"}
    records = prepare(tmp_path, odd, features=features)
    said = capfd.readouterr().err
    for note in (
        "'row' is nearly unique",
        "'same' is constant",
        "'blank' is blank",
        "'void' is blank",
    ):
        assert note in said
    assert records.schema.rows < 15
    assert np.isfinite(records.sample("train").encoded.values).all()


def test_unrelated_histories_are_not_held_parallel(frame, tmp_path):
    two = frame.assign(
        a=[["x"] * (i % 3) for i in frame.index], b=[["y"] * (i % 4) for i in frame.index]
    )
    features = {"a": "sequence", "b": "sequence", "c": "sequence"}
    assert prepare(tmp_path, two.assign(c=two.a), features=features).schema.timelines == [
        ["a", "c"],
        ["b"],
    ]
    with pytest.raises(UserError, match=r"row 4000: column 'c'.*parallel"):
        prepare(tmp_path, two.assign(c=[*two.a[:-1], ["x"] * 9]), features=features)


def test_a_held_out_file_is_not_trained_on(frame, tmp_path):
    for day in range(3):
        frame[day * 100 : (day + 1) * 100].to_csv(tmp_path / f"day{day}.csv", index=False)
    train, last = (
        [str(tmp_path / "day*.csv"), str(tmp_path / "day0.csv")],
        str(tmp_path / "day2.csv"),
    )
    records = prepare(tmp_path, train, {"valid": last, "test_fraction": 0})
    assert records.rows == {"train": 200, "valid": 100, "test": 0}


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H", "%y%m%d%H"])
def test_a_date_of_digits_is_not_taken_for_seconds(tmp_path, form):
    days = pd.date_range("2024-01-01", periods=200, freq="D")  # from a Monday
    frame = pd.DataFrame({"click": [0, 1] * 100, "day": days.strftime(form).astype(int)})
    with pytest.raises(UserError, match=f'`format: "{form}"`, or `unit: s`'):
        prepare(tmp_path, frame, features={"day": "time"})
    for options, whole_week in (({"format": form}, True), ({"unit": "s"}, False)):
        records = prepare(tmp_path, frame, features={"day": {"kind": "time", **options}})
        assert (len(set(records.sample("train").encoded.ids[:, 1])) == 7) == whole_week
