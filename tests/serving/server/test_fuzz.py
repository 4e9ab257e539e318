"""Whatever is sent, the real scorer's answer is a probability a row or a 400, never a 500."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serving.server.fakes import INFER, PREDICT, RANK, Client, tensor, triton_request

NAMES = st.sampled_from(["user", "item", "price", "position", "usr", "click", "b64", "\ud800"])
PLAIN = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=4)
    | st.sampled_from([2**64, 10**400, "1e999", "7", "YQ==", "/w==", "\udfff"])
)
VALUES = st.recursive(
    PLAIN, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2)
)
ROW = st.dictionaries(NAMES, PLAIN | VALUES, max_size=3)
ROWS = st.lists(ROW, max_size=3) | st.dictionaries(NAMES, st.lists(VALUES, max_size=2)) | VALUES
TENSOR = st.fixed_dictionaries(
    {
        "name": NAMES,
        "shape": st.lists(st.sampled_from([1, 1, 1, 2, 0, -1, 2**70]), max_size=3),
        "datatype": st.sampled_from(["BYTES", "FP32", "INT64", "BOOL", "?"]),
        "data": st.lists(VALUES, min_size=1, max_size=2),
    },
    optional={"parameters": st.fixed_dictionaries({"binary_data_size": VALUES})},
)
DOCUMENTS = {
    PREDICT: st.dictionaries(st.sampled_from(["instances", "inputs"]), ROWS, min_size=1),
    RANK: st.fixed_dictionaries({"context": ROW, "candidates": ROWS}),
    INFER: st.fixed_dictionaries(
        {"inputs": st.lists(TENSOR, max_size=2)}, optional={"id": PLAIN, "parameters": ROW}
    ),
}


@pytest.fixture(scope="module")
def real(scorer):
    return Client(scorer)


@pytest.mark.parametrize("path", DOCUMENTS)
@settings(max_examples=200)
@given(data=st.data())
def test_any_document(real, path, data):
    status, reply = real.send(path, data.draw(DOCUMENTS[path]))
    assert status in (200, 400)
    if status == 200:
        scores = reply["outputs"][0]["data"] if path == INFER else reply.popitem()[1]
        assert all(0 < score < 1 for score in scores)


def test_damaged_bytes(real, rows):
    columns = {name: [row[name] for row in rows[:2]] for name in rows[0]}
    inputs = [tensor("user", np.array(["a", "bc"], object)), tensor("price", np.ones(2))]
    seeds = [
        (PREDICT, json.dumps({"instances": [rows[0], {"user": {"b64": "YQ=="}}]}).encode(), {}),
        (PREDICT, json.dumps({"inputs": columns}).encode(), {}),
        (RANK, json.dumps({"context": {"user": 1}, "candidates": rows[:1]}).encode(), {}),
        (INFER, *triton_request(inputs)),
    ]
    random, alphabet = np.random.default_rng(0), b'{}[]",:\\-.0129eu\0\x80\xff'
    for path, seed, headers in seeds:
        statuses = set()
        for _ in range(3000):
            body = bytearray(seed)
            for at, cut, new in random.integers([len(seed), 3, len(alphabet)], size=(2, 3)):
                body[at : at + cut] = alphabet[new : new + 1]
            statuses.add(status := real.routes.answer("POST", path, headers, bytes(body))[0])
            assert status != 500, body
        assert statuses == {200, 400}
