"""TensorFlow Serving's REST API, and `:rank` in the same manner."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec
import numpy as np
from granian.rsgi import Headers

from clickforest.pipeline.features.base import Feature
from clickforest.pipeline.label_set import SCORE
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.scorer import best
from clickforest.serving.server.json_bodies import Cell, cell, decode_typed, parse
from clickforest.serving.server.model import OUTPUT_KIND, Columns, Row, ServedModel
from clickforest.serving.server.replies import Reply, success

SIGNATURE = "serving_default"

RowsLayout = TypeVar("RowsLayout")
Other = TypeVar("Other")


class _Predict(msgspec.Struct, Generic[RowsLayout, Other], forbid_unknown_fields=True):
    instances: RowsLayout | None = None
    inputs: Other | None = None
    signature_name: str = SIGNATURE


class _Rank(msgspec.Struct, Generic[RowsLayout, Other], forbid_unknown_fields=True):
    candidates: RowsLayout
    context: Other
    top: int | None = None


_CellRows = list[dict[str, Cell]]
_CellColumns = dict[str, list[Cell]]
_TYPED_PREDICT = msgspec.json.Decoder(_Predict[_CellRows, _CellColumns])
_TYPED_RANK = msgspec.json.Decoder(_Rank[_CellRows | _CellColumns, dict[str, Cell]])

_RawRows = list[msgspec.Raw]
_RawColumns = dict[str, msgspec.Raw]
_LARGE_PREDICT = msgspec.json.Decoder(_Predict[_RawRows, _RawColumns])
_LARGE_RANK = msgspec.json.Decoder(_Rank[_RawRows | _RawColumns, dict[str, Cell]])


def predict(model: ServedModel, body: bytes, _headers: Headers) -> Reply:
    request = decode_typed(body, _TYPED_PREDICT, _LARGE_PREDICT, ("instances", "inputs"))
    if request is None:
        request = parse(body, _Predict[list, dict | list])
        if request.instances is not None:
            request.instances = _rows(model, request.instances)
        if request.inputs is not None:
            request.inputs = _columns(model, request.inputs)
    if request.signature_name not in (SIGNATURE, ""):
        raise UserError(f"no signature {quoted(request.signature_name)}; use {SIGNATURE!r}")
    if request.inputs is None and request.instances is not None:
        return success({"predictions": _by_row(model, request.instances)}, model.headers)
    if request.instances is None and request.inputs is not None:
        score = model.score if len(model.outputs) == 1 else model.every_output
        return success({"outputs": score(request.inputs)}, model.headers)
    raise UserError("the request needs either 'instances' (rows) or 'inputs' (columns)")


def rank(model: ServedModel, body: bytes, _headers: Headers) -> Reply:
    request = decode_typed(body, _TYPED_RANK, _LARGE_RANK, ("candidates",))
    if request is None:
        request = parse(body, _Rank[list | dict, dict])
        given = request.candidates
        request.candidates = _rows(model, given) if type(given) is list else _columns(model, given)
        try:
            request.context = _row(model, request.context, 0)
        except UserError as error:
            raise UserError(f"context: {error}") from None
    if len(model.outputs) == 1:
        outputs = {SCORE: model.rank(request.context, request.candidates)}
    else:
        outputs = model.every_output(request.candidates, request.context)
    reply: dict[str, object] = {}
    if request.top is not None:
        reply["indices"] = indices = best(np.array(outputs[SCORE]), request.top).indices.tolist()
        outputs = {name: [own[i] for i in indices] for name, own in outputs.items()}
    reply["scores"] = outputs.pop(SCORE)
    return success(reply | {"outputs": outputs} if outputs else reply, model.headers)


def _by_row(model: ServedModel, rows: list[Row]) -> list[float] | list[dict[str, float]]:
    """As TensorFlow Serving does, it names the outputs only if there are several."""
    if len(model.outputs) == 1:
        return model.score(rows)
    by_row = zip(*model.every_output(rows).values(), strict=True)
    return [dict(zip(model.outputs, row, strict=True)) for row in by_row]


def status(versions: Iterable[int]) -> Reply:
    fine = {"error_code": "OK", "error_message": ""}
    listed = [{"version": str(v), "state": "AVAILABLE", "status": fine} for v in versions]
    return success({"model_version_status": listed})


def metadata(model: ServedModel, _body: bytes, _headers: Headers) -> Reply:
    signature = {
        "inputs": {name: _tensor_info(name, feature) for name, feature in model.inputs.items()},
        "outputs": {name: _tensor_info(name, OUTPUT_KIND) for name in model.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return success(
        {
            "model_spec": {"name": model.name, "signature_name": "", "version": str(model.version)},
            "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
        }
    )


def _tensor_info(name: str, feature: Feature) -> dict[str, object]:
    dimensions = [{"size": "-1", "name": ""}] * (2 if feature.holds_lists else 1)
    return {
        "dtype": "DT_DOUBLE" if feature.holds_numbers else "DT_STRING",
        "tensor_shape": {"dim": dimensions, "unknown_rank": False},
        "name": f"{name}:0",
    }


def _rows(model: ServedModel, rows: list[object]) -> list[Row]:
    return [_row(model, row, index) for index, row in enumerate(rows)]


def _row(model: ServedModel, row: object, index: int) -> Row:
    if not isinstance(row, dict) or (row.keys() == {"b64"} and "b64" not in model.inputs):
        row = _named(model, row, f"row {index}")
    return {key: cell(row[key], index, key) if key in model.inputs else None for key in row}


def _columns(model: ServedModel, columns: object) -> Columns:
    if not isinstance(columns, dict):
        columns = _named(model, columns, "the columns")
    tidy: Columns = {name: [] for name in columns}
    for name in model.inputs:
        values = columns.get(name, [])
        if not isinstance(values, list):
            raise UserError(f"field {quoted(name)}: a column is a list, not {quoted(values)}")
        if name in columns:
            tidy[name] = [cell(value, index, name) for index, value in enumerate(values)]
    return tidy


def _named(model: ServedModel, value: object, place: str) -> Row:
    """The API lets a model with one input go without its name."""
    if len(model.inputs) != 1:
        raise UserError(f"{place} must be an object keyed by field, not {quoted(value)}")
    return dict.fromkeys(model.inputs, value)
