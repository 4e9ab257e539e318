"""Python, both HTTP protocols and the SavedModel's own signature read a row alike."""

from collections import OrderedDict

import pandas as pd
import pytest
import tensorflow as tf

import clickforest
from clickforest import UserError
from tests.serving.server.doors import INFER, PREDICT, RANK, Door
from tests.serving.test_savedmodel import ROW


@pytest.fixture(scope="module", params=["forest", "savedmodel"])
def scorer(request, trained_on_everything):
    return clickforest.load(trained_on_everything, request.param)


def over_http(scorer, path, request):
    status, reply = Door(scorer).send(path, request)
    if status == 400:
        raise UserError(reply["error"])
    return (reply["outputs"][0]["data"] if path == INFER else reply.popitem()[1])[0]


def ways_to_score(scorer, row):
    columns = {name: [value, value] for name, value in row.items()}
    tensors = [
        {"name": name, "shape": [2, len(v[0])] if type(v[0]) is list else [2], "data": v}
        for name, v in columns.items()
    ]
    context = {"age": None}
    return [
        lambda: scorer.score(row),
        lambda: scorer.score(OrderedDict(row)),
        lambda: scorer.score(pd.Series(row)),
        lambda: scorer.score_many([{}, row])[1],
        lambda: scorer.score_many(columns)[0],
        lambda: scorer.rank(context, [row])[0],
        lambda: scorer.rank(row, [context])[0],
        lambda: over_http(scorer, PREDICT, {"instances": [row]}),
        lambda: over_http(scorer, PREDICT, {"inputs": columns}),
        lambda: over_http(scorer, RANK, {"context": context, "candidates": [row]}),
        lambda: over_http(scorer, RANK, {"context": row, "candidates": {"age": [None, None]}}),
        lambda: over_http(scorer, INFER, {"inputs": [t | {"datatype": "BYTES"} for t in tensors]}),
    ]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"itm": 3, "price": 1}, "field 'itm'.*did you mean 'item'"),
        ({"User_ID": "7", "price": 1}, "field 'User_ID'.*did you mean 'user id'"),
        ({"zzz": 3}, "field 'zzz'.*nor is any other"),
    ],
)
def test_a_misspelled_key_is_refused_everywhere(scorer, row, words):
    ways = ways_to_score(scorer, row)
    if scorer.engine == "forest":
        ways += [lambda: scorer.embed([row]), lambda: clickforest.predict(scorer.folder, [row])]
    for way in ways:
        with pytest.raises(UserError, match=words):
            way()


def test_other_keys_are_ignored_everywhere(scorer):
    row = {"item": 3, "items": "the input is there too", "click": 1}
    scores = [way() for way in ways_to_score(scorer, row)]
    assert scores == pytest.approx([scorer.score({"item": 3})] * len(scores), abs=1e-6)


def test_the_misspelled_row_is_named(scorer):
    with pytest.raises(UserError, match="row 20001, field 'itm'"):
        scorer.score_many([{}] * 20_001 + [{"itm": 3, "price": 1}])
    with pytest.raises(UserError, match="context, field 'itm'"):
        scorer.rank({"itm": 3, "price": 1}, [{"item": 1}, {"age": 1}])
    with pytest.raises(UserError, match="row 0, field 'Item'"):
        scorer.rank({"item": 3}, [{"Item": 1, "age": 1}])


@pytest.mark.parametrize(("tags", "items"), [("NA, é", ["NA", "é"]), (["NA, é"], ["NA, é", ""])])
def test_text_is_split_and_an_item_of_a_list_never_is(scorer, tags, items):
    row = {"tags": tags}
    scores = [way() for way in ways_to_score(scorer, row)]
    assert scores == pytest.approx([scorer.score({"tags": items})] * len(scores), abs=1e-6)
    if scorer.engine == "savedmodel":
        assert scorer.score({"tags": "NA, é"}) != scorer.score({"tags": ["NA, é"]})
        signature = scorer._model.signatures["serving_default"]
        given = {name.replace(" ", "_"): value for name, value in (ROW | row).items()}
        specs = signature.structured_input_signature[1]
        found = signature(**{k: tf.constant([v], specs[k].dtype) for k, v in given.items()})
        expected = scorer.score(ROW | {"tags": items})
        assert found["score"].numpy()[0] == pytest.approx(expected, abs=1e-6)
