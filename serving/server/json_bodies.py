"""JSON bodies, and the values in them.

A typed decoder takes the usual request, in which every value is plain or a flat list, and nothing
is left to check. What it declines is `parse`d, and each value then goes through `cell`: that is
the way of `NaN`, `{"b64": ...}`, and every mistake that needs its row and field named.
"""

import base64
import json
from typing import Any, TypeVar

import msgspec

from clickforest.runtime import limits
from clickforest.runtime.errors import BadValue, UserError, quoted
from clickforest.serving.server.replies import check_row_count

Plain = str | int | float | bool | None
Cell = Plain | list[Plain]

T = TypeVar("T")

_ROW = msgspec.json.Decoder(dict[str, Cell])
_COLUMN = msgspec.json.Decoder(list[Cell])


def usual(body: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    try:
        return decoder.decode(body)
    except (ValueError, RecursionError):
        return None


def usual_in_steps(body: bytes, outline: msgspec.json.Decoder[T], *fields: str) -> T | None:
    """`usual` for a large body, which in one call would hold the interpreter for too long.

    `outline` leaves the rows or the columns in `fields` as raw JSON, to be decoded one by one.
    """
    request = usual(body, outline)
    if request is None:
        return None
    for field in fields:
        parts = getattr(request, field)
        if isinstance(parts, list):
            check_row_count(len(parts))
        try:
            if isinstance(parts, list):
                setattr(request, field, [_ROW.decode(row) for row in parts])
            elif parts is not None:
                setattr(request, field, {name: _COLUMN.decode(parts[name]) for name in parts})
        except ValueError:
            return None
    return request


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


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(limits.NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)


def cell(value: Any, row: int, field: str) -> Any:
    """A parsed value as the scorers take it: plain, bytes, or a flat list of those."""
    try:
        return [_item(item) for item in value] if type(value) is list else _item(value)
    except ValueError as error:
        raise BadValue(field, [row], [str(error)]) from None


def _item(value: Any) -> Any:
    if type(value) is str:
        value.encode()  # JSON can spell half a surrogate pair, which is not text.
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
