"""`init` on an event log and its side tables."""

import pandas as pd
import pytest
import yaml

import clickforest
from tests import events


@pytest.fixture
def files(tmp_path):
    log, shops = events.log(0), pd.DataFrame({"shop": range(40), "city": ["x", "y"] * 20})
    items = events.ITEMS.assign(shop=events.ITEMS.item % 40, Item=events.ITEMS.item).drop(
        columns="item"
    )
    bands = pd.DataFrame({"user": [f"u{i // 2}" for i in range(120)], "band": ["a", "b", "c"] * 40})
    bands["changed_at"] = ["2023-01-01", "2023-11-15"] * 60
    for name, rows in {"log": log, "shops": shops, "items": items, "users": bands}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_it_finds_the_keys_and_proposes_counters_that_prepare(files):
    tables = [str(files / f"{name}.csv") for name in ("shops", "items", "users")]
    job = yaml.safe_load(clickforest.init(files / "log.csv", "click", tables=tables))
    found = {name: (each["key"], each.get("time")) for name, each in job["data"]["tables"].items()}
    assert found == {
        "items": ("item", None),
        "shops": ("shop", None),
        "users": ("user", "changed_at"),
    }
    keys = [f["by"] for f in job["features"].values() if type(f) is dict and f["kind"] == "counter"]
    assert all(key in keys for key in ("user", "item", ["user", "item"]))
    assert job["features"]["item_history"] == {"kind": "history", "of": "item", "by": "user"}
    assert clickforest.prepare(job, files / "run").schema.vocabulary_sizes["city"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,size\n1,2\n", "shares no column"),
        ("item,size\n1,2\n1,3\n", "several rows for one 'item'"),
    ],
)
def test_a_table_without_a_key_is_refused(files, text, message):
    (files / "other.csv").write_text(text)
    with pytest.raises(clickforest.UserError, match=message):
        clickforest.init(files / "log.csv", "click", tables=[str(files / "other.csv")])
