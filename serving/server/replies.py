"""HTTP replies and errors. Both protocols give an error as `{"error": message}`."""

import msgspec

from clickforest.runtime import limits
from clickforest.runtime.errors import UserError

Headers = list[tuple[str, str]]
Reply = tuple[int, Headers, bytes]

JSON: Headers = [("content-type", "application/json")]

encode = msgspec.json.Encoder().encode


class HttpError(UserError):
    """An error that has a more exact status than 400."""

    def __init__(self, status: int, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or []


def too_large() -> HttpError:
    return HttpError(413, f"the request is over {limits.REQUEST_BYTES:,} bytes; split it")


def check_row_count(rows: int) -> None:
    if rows > limits.REQUEST_ROWS:
        raise HttpError(
            413, f"the request has {rows:,} rows, over {limits.REQUEST_ROWS:,}; split it"
        )


def success(document: object, headers: Headers = JSON) -> Reply:
    return 200, headers, encode(document)


def failure(error: UserError) -> Reply:
    status, headers = (error.status, error.headers) if isinstance(error, HttpError) else (400, [])
    # A parser's message can quote any amount of the request, and half a surrogate pair.
    message = str(error)[:2000].encode(errors="backslashreplace").decode()
    return status, JSON + headers, encode({"error": message})
