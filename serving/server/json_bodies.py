"""Decodes JSON request bodies, and checks the values in them.

A typed decoder takes the common request, in which every value is plain or a flat list, and nothing
is left to check. What it declines is `parse`d, and each value then goes through `cell`: that
handles `NaN`, `{"b64": ...}`, and every mistake that needs its row and field named.
"""

import base64
import json
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.json import Decoder

from clickforest.runtime import limits
from clickforest.runtime.errors import BadValue, UserError, quoted
from clickforest.serving.server.replies import check_row_count

Plain = str | int | float | bool | None
Cell = Plain | list[Plain]

T = TypeVar("T")

_LARGE_BYTES = 1 << 20
_ROW = Decoder(dict[str, Cell])
_COLUMN = Decoder(list[Cell])


def decode_typed(
    body: bytes, decoder: Decoder, outline: Decoder | None = None, fields: Sequence[str] = ()
) -> Any:
    """The request, or None if it must be parsed.

    One call on a large body would hold the interpreter for too long. So `outline` then leaves the
    rows or the columns in `fields` as raw JSON, to be decoded one by one.
    """
    try:
        if outline is None or len(body) <= _LARGE_BYTES:
            return decoder.decode(body)
        request = outline.decode(body)
        for field in fields:
            raw = getattr(request, field)
            if isinstance(raw, list):
                check_row_count(len(raw))
                setattr(request, field, [_ROW.decode(row) for row in raw])
            elif raw is not None:
                setattr(request, field, {name: _COLUMN.decode(raw[name]) for name in raw})
        return request
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def parse(body: bytes, layout: type[T]) -> T:
    """Takes `NaN` and `Infinity`, as TensorFlow Serving does and msgspec does not."""
    too_deep = UserError(f"the request is nested more than {limits.NESTING} levels deep")
    try:
        document = json.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UserError(f"the request is not valid JSON: {error}") from None
    if _is_too_deep(document):
        raise too_deep
    try:
        return msgspec.convert(document, layout)
    except ValueError as error:
        raise UserError(f"the request has the wrong layout: {error}") from None


def _is_too_deep(document: object) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(limits.NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)


def cell(value: object, row: int, field: str) -> Any:
    """A parsed value as the scorers take it: plain, bytes, or a flat list of those."""
    try:
        return [_item(item) for item in value] if type(value) is list else _item(value)
    except ValueError as error:
        raise BadValue(field, [row], [str(error)]) from None


def _item(value: object) -> object:
    if type(value) is str:
        value.encode()  # JSON can hold half a surrogate pair, which is not text.
    elif type(value) is list:
        raise ValueError("a list may not hold lists")
    elif type(value) is dict:
        if len(value) != 1 or type(value.get("b64")) is not str:
            raise ValueError(f'the only object allowed is {{"b64": text}}, not {quoted(value)}')
        try:
            return base64.b64decode(value["b64"], altchars=b"-_", validate=True)
        except ValueError:
            raise ValueError(f"{quoted(value['b64'])} is not base64") from None
    return value
