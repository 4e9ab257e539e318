"""Requests are written, and replies read, by the real Triton client."""

import json
import re

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferRequestedOutput

from tests.serving.server.fakes import INFER, tensor, triton_request

LENGTH = "inference-header-content-length"


def infer(client, inputs, **options):
    body, headers = triton_request(inputs, **options)
    status, headers, reply = client.routes.answer("POST", INFER, headers, body)
    assert status == 200, reply
    length = dict(headers).get(LENGTH)
    return InferenceServerClient.parse_response_body(reply, header_length=length)


def described(name="user", shape=(1,), datatype="BYTES", **rest):
    return {"name": name, "shape": shape, "datatype": datatype, **rest}


@pytest.mark.parametrize("binary_out", [None, True, False])
@pytest.mark.parametrize("binary_in", [True, False])
def test_every_mix_of_binary_and_json(client, binary_in, binary_out):
    inputs = [
        tensor("label", np.array([0, 1], np.int8), binary_in),
        tensor("user", np.array([["é"], [""]], object), binary_in),
        tensor("price", np.array([0.1, np.inf]), binary=False),
        tensor("tags", np.array([[1, 2**64 - 1], [3, 4]], np.uint64), binary_in),
    ]
    outputs = None if binary_out is None else [InferRequestedOutput("score", binary_out)]
    result = infer(client, inputs, outputs=outputs, request_id="r1")
    assert client.scorer.got == [
        {"user": "é", "price": 0.1, "tags": [1, 2**64 - 1]},
        {"user": "", "price": np.inf, "tags": [3, 4]},
    ]
    assert result.as_numpy("score").tolist() == [1, 1.01]
    assert ("data" in result.get_output("score")) == (binary_out is False)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r1", "1")


def test_an_image_stays_bytes(client):
    infer(client, [tensor("photo", np.array([b"GIF89a\0"], object))])
    assert client.scorer.got == [{"photo": b"GIF89a\0"}]


@pytest.mark.parametrize("dtype", ["?", *"bBhHiIqQefd"])
def test_every_numeric_datatype(client, dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    infer(client, [tensor("price", values)])
    assert [row["price"] for row in client.scorer.got] == values.tolist()


@pytest.mark.parametrize(
    ("shape", "datatype", "data", "rows"),
    [
        ([2, 2], "BYTES", [["a", "b"], ["c", ""]], [["a", "b"], ["c", ""]]),
        ([2, 1], "BYTES", ["a|b", None], [["a|b"], [None]]),
        ([2], "BYTES", ["a|b", None], ["a|b", None]),
        ([2, 1], "INT64", [1, 2], [[1], [2]]),
        ([2, 0], "INT64", [], [[], []]),
    ],
)
def test_shapes_of_lists(client, shape, datatype, data, rows):
    assert client.send(INFER, {"inputs": [described("tags", shape, datatype, data=data)]})[0] == 200
    assert [row["tags"] for row in client.scorer.got] == rows


@pytest.mark.parametrize(
    ("inputs", "binary", "words"),
    [
        ([described(shape=[2], data=["a"])], b"", "1 values do not fill"),
        ([described(shape=[1, 2], data=["a", "b"])], b"", "shape must be"),
        ([described("tags", [10**12, 0], data=[])], b"", "do not fill"),
        ([described("tags", [2, 2], data=[[1], [2, 3, 4]])], b"", "row 0 does not fit"),
        ([described(datatype="STRING", data=["a"])], b"", "datatype 'STRING'"),
        ([described(datatype="FP32", data=[2.0**24])], b"", "too large for FP32"),
        ([described(data=["a"])] * 2, b"", "twice"),
        ([described("usr", data=["a"])], b"", "did you mean 'user'"),
        ([described(parameters={"shared_memory_region": "x"})], b"", "neither"),
        ([described(parameters={"binary_data_size": -1})], b"", "count of bytes"),
        ([described(parameters={"binary_data_size": 5})], b"\1\0\0\0", "body ends"),
        ([described(parameters={"binary_data_size": 5})], b"\2\0\0\0a", "cut short"),
        ([described(datatype="INT32", parameters={"binary_data_size": 3})], b"abc", "not whole"),
    ],
)
def test_a_bad_tensor_is_named(client, inputs, binary, words):
    head = json.dumps({"inputs": inputs}).encode()
    message = client.refusal(INFER, head + binary, {LENGTH: str(len(head))})
    assert re.search(f"field '{inputs[0]['name']}'.*{words}", message)


def test_a_bad_frame_or_output(client):
    request = {"inputs": [described(data=["a"])]}
    head = json.dumps(request).encode()
    assert "no input" in client.refusal(INFER, head + b"x", {LENGTH: str(len(head))})
    for length in "-1", "9999", "9" * 5000:
        assert LENGTH in client.refusal(INFER, head, {LENGTH: length})
    assert "no output 'p'" in client.refusal(INFER, request | {"outputs": [{"name": "p"}]})
