"""TensorFlow Serving's REST API, and `:rank` in the same manner."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec
from granian.rsgi import Headers

from clickforest.pipeline.features.base import Feature
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.server.json_bodies import Cell, cell, decode_typed, parse
from clickforest.serving.server.model import OUTPUT, OUTPUT_KIND, Columns, Row, ServedModel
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
        return success({"predictions": model.score(request.instances)}, model.headers)
    if request.instances is None and request.inputs is not None:
        return success({"outputs": model.score(request.inputs)}, model.headers)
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
    return success({"scores": model.rank(request.context, request.candidates)}, model.headers)


def status(versions: Iterable[int]) -> Reply:
    fine = {"error_code": "OK", "error_message": ""}
    listed = [{"version": str(v), "state": "AVAILABLE", "status": fine} for v in versions]
    return success({"model_version_status": listed})


def metadata(model: ServedModel, _body: bytes, _headers: Headers) -> Reply:
    signature = {
        "inputs": {name: _tensor_info(name, feature) for name, feature in model.inputs.items()},
        "outputs": {OUTPUT: _tensor_info(OUTPUT, OUTPUT_KIND)},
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
