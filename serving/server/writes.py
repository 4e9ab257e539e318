"""The requests that change a model's state: `:observe` and `:update_table`."""

from typing import Any

import msgspec
from granian.rsgi import Headers

from clickforest.serving.server.json_bodies import Cell, cell, decode_typed, parse
from clickforest.serving.server.model import ServedModel
from clickforest.serving.server.replies import HttpError, Reply, check_row_count, success


class _Write(msgspec.Struct, forbid_unknown_fields=True):
    instances: list[dict[str, Any]]
    table: str = ""


class _TypedWrite(_Write):
    instances: list[dict[str, Cell]]


_TYPED = msgspec.json.Decoder(_TypedWrite)


def _request(body: bytes, headers: Headers) -> _Write:
    """A web page may post to 127.0.0.1 too, and a browser then names its origin."""
    if headers.get("origin"):
        raise HttpError(403, "a request from a web page may not write")
    request: _Write | None = decode_typed(body, _TYPED)
    if request is None:
        request = parse(body, _Write)
        rows = enumerate(request.instances)
        request.instances = [{k: cell(v, i, k) for k, v in row.items()} for i, row in rows]
    check_row_count(len(request.instances))
    return request


def observe(model: ServedModel, body: bytes, headers: Headers) -> Reply:
    rows = _request(body, headers).instances
    model.scorer.observe(rows)
    return success({"observed": len(rows)}, model.headers)


def update_table(model: ServedModel, body: bytes, headers: Headers) -> Reply:
    request = _request(body, headers)
    model.scorer.update_table(request.table, request.instances)
    return success({"updated": len(request.instances)}, model.headers)


def refuse(*_: object) -> Reply:
    raise HttpError(403, "this server takes no writes; start it with --writes, behind a gateway")
