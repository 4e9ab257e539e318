"""Decompresses request bodies in gzip or deflate, within the size limit."""

import zlib

from clickforest.runtime import limits
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.server.replies import HttpError, too_large

_EITHER_HEADER = zlib.MAX_WBITS | 32


def decompress(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise HttpError(415, f"the content-encoding {quoted(encoding)} is not gzip or deflate")
    stream = zlib.decompressobj(_EITHER_HEADER)
    try:
        whole = stream.decompress(body, limits.REQUEST_BYTES + 1)
    except zlib.error as error:
        raise UserError(f"the body is not {encoding} data: {error}") from None
    if len(whole) > limits.REQUEST_BYTES:
        raise too_large()
    if not stream.eof or stream.unused_data:
        raise UserError(f"the body is not one whole {encoding} stream")
    return whole


def expanded_size(body: bytes, limit: int) -> int:
    """Counts only to just past `limit`. A body that is not compressed data keeps its size."""
    if len(body) > limit:
        return len(body)
    try:
        return len(zlib.decompressobj(_EITHER_HEADER).decompress(body, limit + 1))
    except zlib.error:
        return len(body)
