"""Opens a file as a stream of bytes: gunzipped, and as UTF-8 where it is text."""

import codecs
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from isal import igzip, isal_zlib

from clickforest.runtime import object_store, storage
from clickforest.runtime.errors import UserError

_GZIP = b"\x1f\x8b"
_SMALL_OBJECT_BYTES = 16 << 20
_READ_AHEAD_BYTES = 4 << 20
_last_object = threading.local()


def opened(path: str) -> BinaryIO:
    """The bytes as stored."""
    try:
        file = storage.open_file(path)
    except OSError as error:
        if storage.is_remote(path):
            raise  # The network's failure may pass.
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    if isinstance(file, object_store.Reader) and file.size <= _SMALL_OBJECT_BYTES:
        return _in_memory(file)
    return file


def _in_memory(file: object_store.Reader) -> BinaryIO:
    """A file is opened several times in a row, for its format, its header and its rows. A small
    one would be downloaded as often, so each thread keeps its last."""
    identity = file.url, file.size, file.etag
    if getattr(_last_object, "identity", None) != identity:
        _last_object.data = file.read()
        _last_object.identity = identity
    return io.BytesIO(_last_object.data)


def _starts_as_gzip(file: BinaryIO) -> bool:
    magic = file.read(len(_GZIP))
    file.seek(0)
    return magic == _GZIP


def is_gzip(path: str) -> bool:
    with opened(path) as file:
        return _starts_as_gzip(file)


@contextmanager
def unpacked(path: str, read_ahead: bool = False) -> Iterator[BinaryIO]:
    """`read_ahead` saves requests to a store, for a caller that reads on and on."""
    with opened(path) as file:
        is_packed = _starts_as_gzip(file)
        if read_ahead and isinstance(file, object_store.Reader):
            file = io.BufferedReader(file, _READ_AHEAD_BYTES)
        try:
            yield igzip.IGzipFile(fileobj=file, mode="rb") if is_packed else file  # type: ignore[misc]
        except EOFError as error:
            raise UserError(f"{path}: the gzip data is cut off; copy the file again") from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise UserError(f"{path}: the gzip data is damaged ({error})") from error


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def chunks(
    path: str, encoding: str, size: int, start: int = 0, read_ahead: bool = False
) -> Iterator[bytes]:
    """The text as UTF-8, from its byte `start` on, about `size` bytes at a time."""
    with unpacked(path, read_ahead) as file:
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
