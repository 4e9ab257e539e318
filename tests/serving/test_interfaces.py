"""Python, both HTTP protocols and the SavedModel's own signature read a row alike."""

from collections import OrderedDict

import pandas as pd
import pytest

import clickforest
from clickforest import UserError
from clickforest.serving.encoder import Encoder
from tests.serving.server.fakes import INFER, PREDICT, RANK, Client


@pytest.fixture(scope="module", params=["forest", "savedmodel"])
def scorer(request, trained_on_everything):
    return clickforest.load(trained_on_everything, request.param)


def over_http(scorer, path, request):
    status, reply = Client(scorer).send(path, request)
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


@pytest.mark.parametrize(
    ("given", "same"),
    [
        ({"tags": "NA, é"}, {"tags": ["NA", "é"]}),
        ({"tags": ["NA, é"]}, {"tags": ["NA", "é"]}),
        ({"seen": ["4|9"], "seen_brands": ["4|4"]}, {"seen": [4, 9], "seen_brands": [4, 4]}),
    ],
)
def test_a_lists_only_item_is_delimited_text(scorer, given, same):
    scores = [way() for way in ways_to_score(scorer, given)]
    assert scores == pytest.approx([scorer.score(same)] * len(scores), abs=1e-6)


def test_a_known_id_that_holds_the_separator_stays_whole(tmp_path):
    log = pd.DataFrame({"click": [0, 1] * 100, "tags": [["x|y"], ["x", "y"]] * 100})
    job = {"data": {"train": log}, "label": "click", "features": {"tags": "set"}}
    encoder = Encoder(clickforest.prepare(job, tmp_path).schema)
    [(lengths, _)] = encoder.from_dicts([{"tags": ["x|y"]}, {"tags": ["y|x"]}]).lists()
    assert lengths.tolist() == [1, 2]
