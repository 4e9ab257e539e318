"""Objects in S3 or Cloud Storage, by URL, through `pyarrow.fs`.

What a retry cannot mend, such as a missing object or a wrong key, is a UserError. Any other
failure is an OSError with an errno.
"""

import errno
import functools
import io
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from clickforest.runtime.errors import UserError
from clickforest.runtime.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_SCHEMES = ("s3", "gs")
_BUCKET = re.compile(r"[\w.-]+")
_QUERY = re.compile(r"\?[\w-]+=")
# Arrow gives the store's error code only as text.
_DENIED = re.compile(
    r"ACCESS_DENIED|ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|MISSING_AUTHENTICATION_TOKEN"
    r"|ExpiredToken|InvalidToken|PERMISSION_DENIED|UNAUTHENTICATED"
)
_WRONG_PLACE = re.compile(r"NO_SUCH_BUCKET|HTTP status 301|while the bucket is located in")
_REQUESTS_AT_ONCE = 8
_BYTES_UNDER_WAY = 80 << 20
_connecting = threading.Lock()


class Missing(UserError):
    """There is no object at the URL."""


class Entry(NamedTuple):
    url: str
    is_folder: bool
    size: int
    modified: float
    """In seconds, by the store's clock."""


def checked(url: str) -> str:
    """The URL without `.`, `..` and spare slashes. A refused one is not shown: it may hold keys."""
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    if scheme not in _SCHEMES:
        raise UserError(f"a URL must start with s3:// or gs://, not {scheme[:20]}://")
    if not _BUCKET.fullmatch(bucket) or _QUERY.search(key):
        raise UserError(
            f"a URL must be {scheme}://BUCKET/PATH, with no keys or options in it; "
            "give those in the environment"
        )
    return f"{scheme}://{bucket}{posixpath.normpath('/' + key.lstrip('/'))}".rstrip("/")


def endpoint() -> str | None:
    """Of an S3 server other than Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


@functools.cache
def _client(scheme: str, server: str | None, process: int) -> Any:
    """A forked process must not share its parent's connections."""
    from pyarrow import fs

    if scheme == "gs":
        return fs.GcsFileSystem()
    # No `allow_delayed_open`: with it, an upload that fails to start ends as an empty object.
    return fs.S3FileSystem(endpoint_override=server, connect_timeout=10)


@contextmanager
def _request(url: str) -> Iterator[tuple[Any, str]]:
    """The client, and the URL's path in it."""
    scheme, _, path = checked(url).partition("://")
    try:
        with _connecting:
            client = _client(scheme, endpoint(), os.getpid())
        yield client, path
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise Missing(f"{url} does not exist") from None
    except OSError as error:
        if isinstance(error, PermissionError) or _DENIED.search(str(error)):
            raise UserError(f"{url}: access is denied; check the store's keys ({error})") from None
        if _WRONG_PLACE.search(str(error)):
            raise UserError(f"{url}: check the bucket's name and region ({error})") from None
        raise OSError(errno.EIO, str(error), url) from None


class Reader(io.RawIOBase):
    """An open object. Each read is one request, for just the bytes that were asked for."""

    def __init__(self, url: str) -> None:
        self.url, self._position = url, 0
        with _request(url) as (client, path):
            self._file = client.open_input_file(path)
            self.size: int = self._file.size()
            metadata = {name.lower(): value for name, value in self._file.metadata().items()}
        self.etag: bytes = metadata.get("etag", b"")
        """Changes when the content does."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Any number of threads may call this."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        with _request(self.url):
            return self._file.read_at(size, offset)

    def read(self, size: int | None = -1) -> bytes:
        data = self.read_at(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self.size)[whence] + int(offset)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def upload(source: str | os.PathLike[str], url: str) -> None:
    """The object appears whole or not at all.

    Arrow completes an upload whenever its stream is closed, unless a part has failed. So nothing
    else may fail while it is open: the file is mapped before, and Ctrl-C reaches no other thread
    than the main one. `pyarrow.fs.copy_files` would ignore a failed part.
    """
    import pyarrow as pa

    with pa.memory_map(os.fspath(source)) as file, ThreadPoolExecutor(1) as thread:
        thread.submit(_write, file.read_buffer(), url).result()


def _write(data: Any, url: str) -> None:
    with _request(url) as (client, path), client.open_output_stream(path, None) as stream:
        for start in range(0, len(data), _BYTES_UNDER_WAY):
            stream.write(data[start : start + _BYTES_UNDER_WAY])
            stream.flush()


def entries(folder: str, recursive: bool = False) -> list[Entry]:
    """What lies in a folder, if anything."""
    from pyarrow import fs

    with _request(folder) as (client, path):
        found = client.get_file_info(fs.FileSelector(path, True, recursive))
    scheme = folder.partition("://")[0]
    folders = {info.path for info in found if not info.is_file}
    return [
        Entry(f"{scheme}://{info.path}", not info.is_file, info.size, (info.mtime_ns or 0) / 1e9)
        for info in found
        # Some programs mark a folder with an empty object of the same name.
        if not (info.is_file and info.size == 0 and info.path in folders)
    ]


def objects(folder: str) -> dict[str, Entry]:
    """All that lie below a folder, by their paths from there."""
    start = len(checked(folder)) + 1
    return {entry.url[start:]: entry for entry in entries(folder, True) if not entry.is_folder}


def is_object(url: str) -> bool:
    """False for a folder, and for the marker of one."""
    with _request(url) as (client, path):
        info = client.get_file_info(path)
    return info.is_file and (info.size > 0 or not entries(url))


def remove(url: str) -> None:
    with suppress(Missing), _request(url) as (client, path):
        client.delete_file(path)


def remove_tree(folder: str) -> None:
    with suppress(Missing), _request(folder) as (client, path):
        client.delete_dir(path)


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` with several requests under way at once."""
    return list(in_threads(function, items, _REQUESTS_AT_ONCE))
