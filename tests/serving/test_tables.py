import sys
import types

import pandas as pd

from clickforest.pipeline.features import parse_feature
from clickforest.serving import tables


def test_a_number_that_means_missing_does_so_among_texts_too():
    feature = parse_feature("x", {"kind": "categorical", "missing": ["-1"]})
    columns = tables.columns_of(pd.DataFrame({"x": ["a", -1.0, 2]}), {"x": feature})
    assert feature.clean(columns["x"]).to_pylist() == ["a", "", "2"]


def test_rows_are_no_frame_while_pandas_is_half_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", types.ModuleType("pandas"))
    assert not tables.is_frame([{}])


def test_a_table_matches_column_names_as_a_file_does():
    frame = pd.DataFrame({" User  ID": ["a"], "item": ["b"], "Item": ["c"]})
    wanted = {name: parse_feature(name, "categorical") for name in ("user id", "Item")}
    columns = tables.columns_of(frame, wanted)
    assert [column.to_pylist() for column in columns.values()] == [["a"], ["c"]]
    assert tables.present(frame, ["USER ID", "weight"]) == ["USER ID"]
