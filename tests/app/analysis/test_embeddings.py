import numpy as np
import pandas as pd
import pytest

import clickforest
from clickforest import export_embeddings
from clickforest.analysis import embeddings


def test_each_key_has_the_vector_that_the_forest_uses(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "_GROUP_ROWS", 100)
    count = export_embeddings(trained, tmp_path / "e.parquet")
    table = pd.read_parquet(tmp_path / "e.parquet")
    assert len(table) == count and not table.duplicated(["field", "token", "kind"]).any()
    last_item = table[table.field == "item"].token.iloc[-1]
    row = {"user": "nobody", "item": last_item, "site": "s3", "position": 99}
    stacked = clickforest.load(trained).embed([row])[0, :54].reshape(6, 9)
    keys = {
        0: "field == 'user' and kind == 'unknown'",
        1: f"field == 'item' and token == '{last_item}'",
        2: "field == 'site' and token == 's3'",
        3: "field == 'device' and kind == 'missing'",
        5: "field == 'position' and token == '[10.0, inf)'",
    }
    for place, key in keys.items():
        (found,) = table.query(key).itertuples()
        np.testing.assert_array_equal(np.append(found.weights, found.embedding), stacked[place])


def test_another_ending_is_refused(trained, tmp_path):
    with pytest.raises(clickforest.UserError, match=r"must end in \.parquet"):
        export_embeddings(trained, tmp_path / "log.csv")
