import pandas as pd

import clickforest
from clickforest.selection.boosted import RawColumns


def test_lightgbm_sees_lists(tmp_path):
    frame = pd.DataFrame(
        {"item": list("xyx"), "past": ["x|y|x", "", "y"], "tags": ["p|q", "q", ""], "y": [1, 0, 0]}
    )
    features = {
        "item": {"kind": "categorical", "min_count": 1},
        "past": {"kind": "sequence", "of": "item", "separator": "|"},
        "tags": {"kind": "set", "separator": "|", "min_count": 1},
    }
    data = {"train": frame, "valid": frame, "test_fraction": 0}
    records = clickforest.prepare({"data": data, "label": "y", "features": features}, tmp_path)
    rows = records.sample("valid").encoded
    columns = RawColumns(records.schema, rows)
    matrix = columns(rows).toarray()
    x, y, _ = matrix[:, 0]
    found = [list(column) for column in matrix.T]
    ids, amounts = [[x, 0, y], [y, 0, 0], [x, 0, 0]], [[3, 0, 1], [2, 1, 0], [1, 1, 0], [1, 0, 1]]
    assert [found[i] for i in columns.categorical] == [[x, y, x], *ids]
    assert all(column in found for column in amounts)
    numbers = [column for i, column in enumerate(found) if i not in columns.categorical]
    assert numbers.count([2, 0, 0]) == 2  # the count of x, and that of the candidate
