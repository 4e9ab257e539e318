"""A decimal's scale is no part of its value: 7.00 is the id 7."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import clickforest
from clickforest.describe import describe
from clickforest.pipeline.label import Label
from clickforest.pipeline.values import cells

MONEY = pa.decimal128(10, 2)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-(10**38), 10**38) | st.sampled_from([0, 7, 700]), st.integers(0, 30))
def test_a_whole_decimal_is_its_integer_at_any_scale(number, scale):
    value = Decimal(f"{number}.{'0' * scale}")
    column = pa.array([value, None], pa.decimal256(70, scale))
    for raw in (column, column.dictionary_encode(), cells.from_python("id", [value, None])):
        assert cells.ids("id", raw).to_pylist() == [str(number), ""]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("7.50", "7.5"), ("7E+2", "700"), ("-0.00", "0"), ("1E-9", "0.000000001")],
)
def test_other_spellings(text, expected):
    for raw in (pa.array([Decimal(text)]), cells.from_python("id", [Decimal(text)])):
        assert cells.ids("id", raw).to_pylist() == [expected]
        assert cells.numbers("id", raw).tolist() == [float(text)]


def test_labels_lists_and_missing_values():
    raw = pa.array([Decimal(0), Decimal(1), Decimal(-1)], pa.decimal128(38, 18))
    assert Label(column="y", task="click").clean(raw).to_pylist() == ["0", "1", "-1"]
    assert cells.ids("id", cells.blanked(raw, ["-1"])).to_pylist() == ["0", "1", ""]
    _, items = cells.items("ids", pa.array([[Decimal(7), Decimal(10)]], pa.list_(MONEY)), "|")
    assert cells.ids("ids", items).to_pylist() == ["7", "10"]


def test_init_takes_decimals_for_the_integers_that_they_are():
    random = np.random.default_rng(0)
    click, shelf = random.integers(2, size=900), random.integers(1, 60, 900)
    history = [None, *random.integers(1, 60, (899, 3)).tolist()]
    table = pa.table({"click": click, "shelf": shelf, "history": history})
    wide = pa.decimal128(38, 10)
    decimals = table.cast(pa.schema({"click": wide, "shelf": wide, "history": pa.list_(wide)}))
    assert describe(decimals.slice(0, 800), "click") == describe(table.slice(0, 800), "click")
    features = yaml.safe_load(describe(decimals.slice(1), "click"))["features"]
    assert features == {"shelf": "categorical", "history": {"kind": "sequence", "of": "shelf"}}


def test_a_model_trained_on_decimals_knows_the_ids_by_every_route(tmp_path):
    random = np.random.default_rng(0)
    item = random.integers(5, 11, 3000)
    click = random.random(3000) < np.where(item == 7, 0.9, 0.1)
    ids = pa.array([Decimal(int(number)) for number in item], MONEY)
    job = {
        "data": {"train": pa.table({"click": click, "item": ids})},
        "label": "click",
        "group": "item",
        "features": {"item": "categorical"},
        "model": "lr",
    }
    clickforest.run(job, tmp_path)
    seven = Decimal("7.00")
    for engine in ("forest", "savedmodel"):
        scorer = clickforest.load(tmp_path, engine)
        expected = scorer.score({"item": 7})
        assert expected > 0.7
        assert scorer.score({"item": seven}) == expected
        for rows in (
            [{"item": seven}],
            pd.DataFrame({"item": [seven]}),
            pa.table({"item": [seven]}),
        ):
            assert scorer.score_many(rows)[0] == pytest.approx(expected)
