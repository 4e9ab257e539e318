import gzip
import json
import math
import re
import zlib

import pytest

from clickforest.runtime import limits
from tests.serving.server.fakes import PREDICT, RANK, Client, Recorder

ROWS = [
    {"user": 2**70 + 1, "price": 0.1, "tags": ["a", 7]},
    {"user": "é\n", "price": None, "tags": "a|b"},
]
COLUMNS = {key: [row[key] for row in ROWS] for key in ROWS[0]}


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize("path", [PREDICT, "/v1/models/m/versions/1:predict"])
def test_rows_and_columns_reach_the_scorer_as_sent(client, path):
    assert client.send(path, {"instances": ROWS}) == (200, {"predictions": [1, 1.01]})
    assert client.scorer.got == ROWS
    request = {"inputs": COLUMNS, "signature_name": "serving_default"}
    assert client.send(path, request) == (200, {"outputs": [1, 1.01]})
    assert client.scorer.got == ROWS


def test_a_large_body_means_what_a_small_one_does(client):
    for path, request in [
        (PREDICT, {"instances": ROWS}),
        (PREDICT, {"inputs": COLUMNS}),
        (PREDICT, {"instances": [{"user": {"b64": "YQ=="}}, {"price": math.inf}]}),
        (PREDICT, {"instances": [{}, {"tags": [[1]]}]}),
        (PREDICT, {"inputs": {"user": "a"}}),
        (RANK, {"context": {"C2": 1}, "candidates": ROWS}),
        (RANK, {"context": {"C2": 1}, "candidates": COLUMNS}),
    ]:
        body = json.dumps(request).encode()
        large = client.send(path, body.ljust(2 << 20)), client.scorer.got
        assert (client.send(path, body), client.scorer.got) == large


def test_no_rows_get_no_scores(client):
    assert client.send(PREDICT, {"instances": []}) == (200, {"predictions": []})
    assert client.send(PREDICT, {"inputs": {"user": []}}) == (200, {"outputs": []})
    assert client.send(RANK, {"context": {}, "candidates": []}) == (200, {"scores": []})


def test_base64_and_the_tokens_outside_strict_json(client):
    row = {"photo": {"b64": "/wA="}, "price": -math.inf, "tags": [{"b64": "YQ=="}, 2**70 + 1]}
    for request in {"instances": [row]}, {"inputs": {key: [row[key]] for key in row}}:
        assert client.send(PREDICT, request)[0] == 200
        assert client.scorer.got == [
            {"photo": b"\xff\0", "price": -math.inf, "tags": [b"a", 2**70 + 1]}
        ]


def test_a_lone_input_needs_no_name():
    client = Client(Recorder(inputs={"user": "id"}))
    for form in "instances", "inputs":
        assert client.send(PREDICT, {form: ["a", {"b64": "Yg=="}]})[0] == 200
        assert client.scorer.got == [{"user": "a"}, {"user": b"b"}]


@pytest.mark.parametrize("candidates", [ROWS, COLUMNS])
@pytest.mark.parametrize(("sent", "meant"), [("x", "x"), ({"b64": "eA=="}, b"x")])
def test_rank(client, candidates, sent, meant):
    request = {"context": {"C2": sent}, "candidates": candidates}
    assert client.send(RANK, request) == (200, {"scores": [1, 1.01]})
    assert client.scorer.got == [{"C2": meant} | row for row in ROWS]


@pytest.mark.parametrize(
    "row",
    [
        {},
        {"user": 1, "click": 0, "event": {"any": [{"thing": 1}]}},
        {"user": 1, "C27": "only counts on from C2"},
        {"user": None, "users": "the input is there too"},
    ],
)
def test_other_keys_are_let_through(client, row):
    assert client.send(PREDICT, {"instances": [row]})[0] == 200


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"instances": [{"user": 1}, {"price": 1, "usre": 1}]}, "row 1, field 'usre'.*mean 'user'"),
        ({"instances": [{"price": 1, "c_2": 1}]}, "field 'c_2'.*mean 'C2'"),
        ({"instances": [{"user": 1}, {"zzz": 1}]}, "row 1, field 'zzz'.*choose from 'user'"),
        ({"inputs": {"user": [1], "Price": [1]}}, "field 'Price'.*mean 'price'"),
        ({"inputs": {"zzz": [1]}}, "field 'zzz'"),
        ({"inputs": {}}, "no columns"),
        ({"inputs": {"user": [1], "price": [1, 2]}}, "'price' has 2 rows, but 'user' has 1"),
        ({"inputs": {"user": "a"}}, "field 'user': a column is a list"),
        ({"instances": [{}, {"tags": [[1]]}]}, "row 1, field 'tags'"),
        ({"instances": [{"user": {"path": "a"}}]}, "row 0, field 'user'"),
        ({"instances": [{"photo": {"b64": "no!"}}]}, "field 'photo'.*not base64"),
        ({"instances": [{"user": "\ud800"}]}, "field 'user'.*surrogate"),
        ({"instances": [1]}, "row 0 must be an object"),
        ({"instances": [], "inputs": {}}, "either"),
        ({}, "either"),
        ({"instance": []}, "unknown field `instance`"),
        ({"instances": [], "signature_name": "other"}, "no signature 'other'"),
        (b'{"instances": [', "not valid JSON.*column 16"),
        (b"\xff\xfd", "not valid JSON"),
    ],
)
def test_a_mistake_is_named(client, body, words):
    assert re.search(words, client.refusal(PREDICT, body))


def test_a_mistake_in_a_context_is_named(client):
    for context, field in ({"usr": 1}, "'usr'"), ({"tags": [[1]]}, "'tags'"):
        message = client.refusal(RANK, {"context": context, "candidates": [{"price": 1}]})
        assert message.startswith("context") and field in message


def test_the_nesting_limit(client):
    def request(depth):
        return b'{"instances": [{"user": 1, "extra": %b}]}' % nested(depth - 3)

    assert client.send(PREDICT, request(limits.NESTING))[0] == 200
    for depth in limits.NESTING + 1, 1_000_000:
        assert "nested more than" in client.refusal(PREDICT, request(depth))


def test_the_row_limit(client, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_ROWS", 2)
    for count, status in (2, 200), (3, 413):
        assert client.send(PREDICT, {"instances": [{}] * count})[0] == status
        assert client.send(PREDICT, {"inputs": {"user": [1] * count}})[0] == status


def test_compressed_bodies(client, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 100)
    body = b'{"instances": [{}]}'.ljust(100)
    for encoding, compress in ("gzip", gzip.compress), ("deflate", zlib.compress):
        headers = {"content-encoding": encoding}
        assert client.send(PREDICT, compress(body), headers) == (200, {"predictions": [1]})
        assert client.send(PREDICT, compress(body + b" "), headers)[0] == 413
        assert encoding in client.refusal(PREDICT, compress(body)[:-1], headers)
        assert encoding in client.refusal(PREDICT, body, headers)
    assert client.send(PREDICT, body, {"content-encoding": "br"})[0] == 415


def test_status_and_metadata(client):
    (status,) = client.get("/v1/models/m")[1]["model_version_status"]
    assert (status["version"], status["state"]) == ("1", "AVAILABLE")
    reply = client.get("/v1/models/m/versions/1/metadata")[1]
    assert reply["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    inputs = reply["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert list(inputs) == list(client.scorer.inputs)
    assert (inputs["user"]["dtype"], inputs["price"]["dtype"]) == ("DT_STRING", "DT_DOUBLE")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/v1/models/other", 404, "no model 'other'"),
        ("/v1/models/m/versions/2", 404, "version 2 is not served"),
        ("/v1/models/m/../../etc", 404, "no route"),
        (PREDICT, 405, "takes POST"),
    ],
)
def test_wrong_paths(client, path, status, words):
    got, reply = client.get(path)
    assert got == status and words in reply["error"]


def test_a_fault_of_ours_is_logged_and_not_shown(client, capsys):
    client.scorer.score_many = lambda rows: {}["secret"]
    status, reply = client.send(PREDICT, {"instances": ROWS})
    assert status == 500 and "secret" not in reply["error"]
    assert "secret" in capsys.readouterr().err
