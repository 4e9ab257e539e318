"""The Open Inference Protocol v2 over HTTP, with Triton's binary tensor extension."""

import importlib.metadata
import struct
from collections.abc import Iterable
from typing import Any, Generic

import msgspec
from granian.rsgi import Headers

from clickforest.pipeline.features.base import Feature
from clickforest.pipeline.label_set import SCORE
from clickforest.runtime.errors import UserError, nearest, quoted
from clickforest.serving.server.json_bodies import Plain, cell, decode_typed, parse
from clickforest.serving.server.model import OUTPUT_KIND, Columns, ServedModel
from clickforest.serving.server.replies import Reply, encode, success
from clickforest.serving.server.tensors import Data, Tensor, column

_JSON_LENGTH = "inference-header-content-length"


class _Output(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    parameters: dict[str, Plain] | None = None


class _Infer(msgspec.Struct, Generic[Data], forbid_unknown_fields=True):
    inputs: list[Tensor[Data]]
    id: str | None = None
    outputs: list[_Output] | None = None
    parameters: dict[str, Any] | None = None


class _TypedInfer(_Infer[list[Plain]]):
    parameters: dict[str, Plain] | None = None


_TYPED_INFER = msgspec.json.Decoder(_TypedInfer)
SERVER = {
    "name": "clickforest",
    "version": importlib.metadata.version("clickforest"),
    "extensions": ["binary_tensor_data"],
}


def infer(model: ServedModel, body: bytes, headers: Headers) -> Reply:
    json_size = _json_size(headers.get(_JSON_LENGTH), len(body))
    request = _request(model, body[:json_size])
    wanted, columns = _wanted(model, request), _columns(model, request.inputs, body, json_size)
    found = {SCORE: model.score(columns)} if [*wanted] == [SCORE] else model.every_output(columns)

    outputs, packed = [], b""
    for name, in_binary in wanted.items():
        scores = found[name]
        output: dict[str, object] = {"name": name, "datatype": "FP64", "shape": [len(scores)]}
        outputs.append(output)
        if in_binary:
            packed += struct.pack(f"<{len(scores)}d", *scores)
        output |= (
            {"parameters": {"binary_data_size": 8 * len(scores)}} if in_binary else {"data": scores}
        )
    reply: dict[str, object] = {"model_name": model.name, "model_version": str(model.version)}
    reply["outputs"] = outputs
    if request.id is not None:
        reply["id"] = cell(request.id, 0, "id")
    if not any(wanted.values()):
        return success(reply, model.headers)
    description = encode(reply)
    kind = ("content-type", "application/octet-stream")
    return (
        200,
        [kind, model.version_header, (_JSON_LENGTH, str(len(description)))],
        description + packed,
    )


def metadata(model: ServedModel, versions: Iterable[int]) -> Reply:
    return success(
        {
            "name": model.name,
            "versions": [str(version) for version in sorted(versions)],
            "platform": f"clickforest_{model.engine}",
            "inputs": [_described(name, feature) for name, feature in model.inputs.items()],
            "outputs": [_described(name, OUTPUT_KIND) for name in model.outputs],
        }
    )


def _described(name: str, feature: Feature) -> dict[str, object]:
    return {
        "name": name,
        "datatype": "FP64" if feature.holds_numbers else "BYTES",
        "shape": [-1, -1] if feature.holds_lists else [-1],
    }


def _json_size(stated: str | None, whole: int) -> int:
    if stated is None:
        return whole
    if stated.isdecimal() and len(stated) < 20 and int(stated) <= whole:
        return int(stated)
    raise UserError(f"{_JSON_LENGTH} is {quoted(stated)}, but the body has {whole} bytes")


def _request(model: ServedModel, text: bytes) -> _Infer[Any]:
    request: _Infer[Any] | None = decode_typed(text, _TYPED_INFER)
    if request is None:
        request = parse(text, _Infer[list[object]])
        for tensor in request.inputs:
            if tensor.data and tensor.name in model.inputs:
                tensor.data = _flat(tensor, tensor.data)
    return request


def _flat(tensor: Tensor[Any], data: list[Any]) -> list[object]:
    """The protocol allows data both flat and nested by row."""
    if not any(type(row) is list for row in data):
        width = max(tensor.shape[1], 1) if len(tensor.shape) == 2 else 1
        return [cell(value, index // width, tensor.name) for index, value in enumerate(data)]
    for index, row in enumerate(data):
        if type(row) is not list or [len(data), len(row)] != tensor.shape:
            raise tensor.refusal(f"row {index} does not fit the shape {quoted(tensor.shape)}")
    return [value for index, row in enumerate(data) for value in cell(row, index, tensor.name)]


def _wanted(model: ServedModel, request: _Infer[Any]) -> dict[str, bool]:
    """The outputs to give, and whether each is in binary."""
    in_binary = (request.parameters or {}).get("binary_data_output", False)
    wanted = {}
    for output in request.outputs or map(_Output, model.outputs):
        if output.name not in model.outputs:
            raise UserError(
                f"no output {quoted(output.name)}; {nearest(output.name, model.outputs)}"
            )
        wanted[output.name] = bool((output.parameters or {}).get("binary_data", in_binary))
    return wanted


def _columns(model: ServedModel, tensors: list[Tensor[Any]], body: bytes, offset: int) -> Columns:
    """Binary tensors lie in `body` from `offset` on, in the order of their descriptions."""
    columns: Columns = {}
    for tensor in tensors:
        if tensor.name in columns:
            raise tensor.refusal("it is given twice")
        binary = None
        size = tensor.binary_size()
        if size is not None:
            binary = body[offset : offset + size]
            offset += size
            if len(binary) != size:
                raise tensor.refusal(f"the body ends before its {quoted(size)} bytes do")
        feature = model.inputs.get(tensor.name)
        columns[tensor.name] = column(tensor, binary, feature, len(body)) if feature else []
    if offset != len(body):
        raise UserError(f"the last {len(body) - offset} bytes of the body belong to no input")
    return columns
