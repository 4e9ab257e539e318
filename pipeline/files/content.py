"""Opens a file as a stream of bytes: gunzipped, and as UTF-8 where it is text."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from isal import igzip, isal_zlib

from clickforest.runtime import storage
from clickforest.runtime.errors import UserError

_GZIP = b"\x1f\x8b"


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """The bytes as stored."""
    try:
        file = storage.open_file(path)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    with file:
        yield file


def is_gzip(path: str) -> bool:
    with opened(path) as file:
        return file.read(2) == _GZIP


@contextmanager
def unpacked(path: str) -> Iterator[BinaryIO]:
    with opened(path) as file:
        try:
            yield igzip.IGzipFile(fileobj=file, mode="rb") if is_gzip(path) else file  # type: ignore[misc]
        except EOFError as error:
            raise UserError(f"{path}: the gzip data is cut off; copy the file again") from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise UserError(f"{path}: the gzip data is damaged ({error})") from error


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def chunks(path: str, encoding: str, size: int, start: int = 0) -> Iterator[bytes]:
    """The text as UTF-8, from its byte `start` on, about `size` bytes at a time."""
    with unpacked(path) as file:
        if is_utf8(encoding):
            file.seek(start)
            yield from iter(lambda: file.read(size), b"")
            return
        text = io.TextIOWrapper(file, encoding, newline="")
        try:
            while chunk := text.read(size).encode():
                if start < len(chunk):
                    yield chunk[start:]
                start = max(0, start - len(chunk))
        except UnicodeError as error:
            raise UserError(f"{path} is not {encoding} text; correct `data.encoding`") from error
