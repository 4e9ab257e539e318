"""Side tables, and the backfill on Beam."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import clickforest
from clickforest.pipeline.events.stale import STALE_SHARE
from clickforest.pipeline.prepare import backfill
from clickforest.pipeline.stored import probe
from tests import events

LOG = events.log(0, 900)


def live_columns(records, files):
    """Each row of the files beside its counters and histories."""
    places = np.load(records.folder / probe.FILE)
    live = pa.ipc.open_stream((records.folder / probe.COLUMNS_FILE).read_bytes()).read_all()
    joined = [rows.merge(events.ITEMS, how="left").to_dict("records") for rows in files]
    assert len(places) == sum(map(len, files))
    return [
        (joined[p["file"]][p["row"]], own) for p, own in zip(places, live.to_pylist(), strict=True)
    ]


@pytest.mark.parametrize("test_is_later", [True, False])
def test_the_backfill_in_any_order_and_a_test_file_aside(test_is_later, tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "ROWS_PER_PARTITION", 250)
    log = LOG if test_is_later else LOG.sample(frac=1, random_state=1)
    train, test = log[:750].sample(frac=1, random_state=0), log[750:]
    files, paths = (
        [train[:300], train[300:], test],
        [tmp_path / n for n in ("a.csv", "b.parquet", "t.csv")],
    )
    for rows, path in zip(files, paths, strict=True):
        rows.to_parquet(path) if path.suffix == ".parquet" else rows.to_csv(path, index=False)
    records = clickforest.prepare(
        events.job({"train": paths[:2], "test": paths[2]}), tmp_path / "run"
    )
    rows, spans = live_columns(records, files), records.schema.features["taste"].spans
    everything = [row for row, _ in rows]
    for number, (row, own) in enumerate(rows):
        known = everything if number >= len(train) else everything[: len(train)]
        expected = events.counter(known, row, ["user", "topic"], spans, 60, 1)
        np.testing.assert_allclose(own["taste"][:-1], expected, rtol=1e-5, atol=1e-9)
        events.assert_latest(own["liked"], events.history(known, row, 60), 5)
    state = records.schema.events.state
    assert state.end == train.time.max()
    keys = train.item.nunique() + len({(row["user"], row["topic"]) for row in everything[:750]})
    assert len(state.snapshot) == keys + train[train.click == 1].user.nunique()


def test_only_training_rows_are_ever_stale(tmp_path):
    records = clickforest.prepare(events.job(events.log(0)), tmp_path)
    column = list(records.schema.values).index("item_counts.silence")
    silent = {s: np.mean(records.sample(s).encoded.values[:, column] > 0) for s in records.rows}
    assert silent == {"train": pytest.approx(STALE_SHARE, abs=0.03), "valid": 0, "test": 0}


def test_tables_as_of_a_time_by_another_tables_key_and_behind_the_log(tmp_path):
    log = pd.DataFrame(
        {"t": range(0, 400_000, 1000), "click": [0, 1] * 200, "item": [1, 2, 3, None] * 100}
    )
    log["band"] = np.where(log.t == 0, "own", None)
    (tmp_path / "items.csv").write_text("Item;shop;since\n1;a;0\n1;b;200\n2.0;b;100\n")
    tables = {
        "shops": {"path": pd.DataFrame({"shop": ["a", "b"], "band": ["A", "B"]}), "key": "shop"},
        "items": {"path": tmp_path / "items.csv", "key": "item", "time": "since"},
    }
    job = {
        "data": {"train": log, "valid": log, "test_fraction": 0, "tables": tables},
        "label": "click",
    }
    job |= {
        "time": {"column": "t", "unit": "ms"},
        "features": {"band": {"kind": "categorical", "min_count": 1}},
    }
    records = clickforest.prepare(job, tmp_path / "run")
    names = [None, "unknown", *records.schema.tokens("band").to_pylist()]
    expected = np.select(
        [log.t == 0, (log.item == 1) & (log.t < 200_000), (log.item <= 2) & (log.t >= 100_000)],
        ["own", "A", "B"],
        None,
    )
    assert [names[i] for i in records.sample("valid").encoded.ids[:, 0]] == expected.tolist()


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        (
            "item,topic,price\n1,a,1\n2,b,2\n1.0,c,3\n",
            {},
            r"items.csv, line 4: .*item '1.0'.*`time`",
        ),
        ("item,topic,price\n1,a,1\n,b,2\n", {}, "items.csv, line 3: column 'item'.*no key"),
        ("item,topic,price\n1,a,1\n2,b,cheap\n", {}, "items.csv, line 3: column 'price'"),
        ("item,topic,prize\n1,a,1\n", {}, "nor a table has a column 'price'; did you mean 'prize'"),
        ("id,topic,price\n1,a,1\n", {}, "items.csv has no column 'item'"),
        ("item,topic,price\n", {}, "has no rows"),
        ("item,topic,price\n1,a,1\n", {"time": None}, "'item_counts' needs `time`"),
        ("item,topic,price\n1,a,1\n", {"features.taste.by": "click"}, "cannot be an input"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(text, changes, message, tmp_path):
    (tmp_path / "items.csv").write_text(text)
    with pytest.raises(clickforest.UserError, match=message):
        clickforest.prepare(events.job(LOG, tmp_path / "items.csv"), tmp_path / "run", changes)


def test_a_spreadsheets_dates_are_refused(tmp_path):
    job = events.job(LOG, events.ITEMS.assign(since=45_000), features=events.PLAIN, model="lr")
    with pytest.raises(clickforest.UserError, match=r"'items' has the time 45000.*spreadsheet"):
        clickforest.prepare(job, tmp_path, {"data.tables.items.time": "since"})


def test_a_changed_table_is_read_again(tmp_path):
    tokens = [
        clickforest.prepare(
            events.job(LOG, items, features=events.PLAIN, model="lr"), tmp_path
        ).schema.tokens("topic")
        for items in (events.ITEMS, events.ITEMS.assign(topic="new"))
    ]
    assert [len(each) for each in tokens] == [5, 1]
