"""Values that callers often have stay on the compiled route, and mean what they do in Arrow."""

import datetime

import numpy as np
import pandas as pd
import pytest

import clickforest
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.cross import Cross
from tests import everything

MOMENT = datetime.datetime(2024, 2, 29, 23, 30, tzinfo=datetime.UTC)


@pytest.fixture(scope="module")
def scorer(trained_on_everything):
    return clickforest.load(trained_on_everything)


def in_arrow(scorer, row):
    return scorer.schema.encode(scorer.encoder.clean(scorer.encoder.raw_columns([row])))


@pytest.mark.parametrize(
    "row",
    [
        {"when": "2024-02-29T23:30:00+05:00"},
        {"when": "2024-02-29"},
        {"when": "1709249400"},
        {"when": MOMENT},
        {"when": pd.Timestamp(MOMENT)},
        {"when": np.datetime64("2024-02-29T23:30", "ns")},
        {"item": np.int64(3), "price": np.float64(2.5), "user id": np.str_("a b")},
        {"seen": np.array([4, 9]), "seen_brands": np.array(["4", "4"])},
        {"taste": np.array([0.5, -1, 2], np.float32)},
        {"taste": "0.5|-1e-05|0.12345678901234567"},
        {"tags": [False] * 3000, "title": "Ⱥ" * 2000},
    ],
    ids=lambda row: repr(row)[:50],
)
def test_the_first_attempt_takes(scorer, row):
    encoder = scorer.encoder.row_encoder()
    encode, found = encoder.for_one_row()
    assert encode(encoder.pack_one(row)) >= 0
    expected = in_arrow(scorer, row)
    np.testing.assert_array_equal(scorer.stack.embed(found), scorer.stack.embed(expected))


def test_a_row_too_long_for_the_first_attempt_still_scores(scorer):
    row = {"tags": [False] * 70_000}
    assert scorer.score_packed(scorer.encoder.row_encoder().pack_one(row)) is None
    assert scorer.score(row) == scorer.score_encoded(in_arrow(scorer, row))[0]


@pytest.mark.parametrize(
    "row",
    [
        {"item": np.float32(2**25)},
        {"when": "soon"},
        {"when": [1]},
        {"price": "1_0"},
        {"taste": "1|2|٣"},
        {"tags": np.array(1j)},
    ],
)
def test_bad_values_are_still_refused(scorer, row):
    with pytest.raises(clickforest.UserError, match=f"field '{next(iter(row))}'"):
        scorer.score(row)


@pytest.mark.parametrize(
    "price", ["0.12345678901234567", "-1E-5", " 7 ", "NA", pd.NA, np.float32(0.1)]
)
def test_the_second_attempt_takes_other_numbers(scorer, price):
    found, expected = (
        scorer.encoder.row_encoder().run([row := {"price": price}], {}),
        in_arrow(scorer, row),
    )
    np.testing.assert_array_equal(scorer.stack.embed(found), scorer.stack.embed(expected))


def test_a_frame_of_lists_scores_as_its_rows_do(scorer):
    columns = {
        "tags": [
            [["a b", None, 7], ("NA",), "é, 007", np.nan],
            [np.array([7, 8]), np.array([]), None, []],
        ],
        "taste": [[[1, 0.5, 2], "1|2|3", None, np.ones(3, "f2")], [*np.eye(3, dtype="f4"), None]],
    }
    for name, values in ((name, values) for name, each in columns.items() for values in each):
        rows = [dict.fromkeys(scorer.inputs) | {name: value} for value in values]
        assert scorer.embed(pd.DataFrame(rows)).tolist() == scorer.embed(rows).tolist()
    rows[2]["taste"] = [1, {}, 3]
    with pytest.raises(clickforest.UserError, match="row 2, field 'taste'"):
        scorer.score_many(pd.DataFrame(rows))


def test_a_kind_without_steps_takes_the_arrow_route(scorer, monkeypatch, tmp_path):
    frame = everything.frame(20, tmp_path, 1)
    context, candidates = {"query": "drill", "tags": ["NA"]}, frame.drop(columns=["query", "tags"])
    expected = scorer.rank(context, candidates.to_dict("records"))
    monkeypatch.setattr(Cross, "steps", Feature.steps)
    slow = clickforest.load(scorer.folder)
    assert slow.encoder.row_encoder() is None
    np.testing.assert_array_equal(slow.rank(context, candidates), expected)
    assert slow.score(context | candidates.iloc[0].to_dict()) == expected[0]
