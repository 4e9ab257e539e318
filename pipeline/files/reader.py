"""The ways to read a file: piece by piece on many workers, or from start to end."""

import hashlib
from collections.abc import Collection, Iterator, Sequence

from clickforest.pipeline.files.formats import recognise
from clickforest.pipeline.files.names import locate
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.rows import LazyRows, ParsedRows, Piece, Request

PIECE_BYTES, BATCH_BYTES = 16 << 20, 4 << 20


def cut(
    path: str,
    options: FileOptions,
    wanted: Sequence[str],
    scratch: str,
    optional: Sequence[str] = (),
    *,
    size: int = PIECE_BYTES,
) -> list[Piece]:
    """Pieces of about `size` bytes. What cannot be read in place is unpacked under `scratch`."""
    file = recognise(path, options, wanted, optional)
    request = Request(locate(path, file.names, wanted, optional), (), options)
    name = hashlib.sha256(repr((path, list(wanted), size)).encode()).hexdigest()[:16]
    return list(file.cut(request, size, f"{scratch}/{name}"))


def read(
    piece: Piece,
    options: FileOptions,
    wanted: Sequence[str],
    numbers: Collection[str] = (),
    optional: Sequence[str] = (),
) -> ParsedRows:
    """The rows of a piece, in columns that `cut` was asked for.

    Delimited text gives text columns, but float64 for those in `numbers` whose cells all parse.
    """
    positions = locate(piece.path, piece.format.names, wanted, optional)
    return piece.format.read(piece, Request(positions, numbers, options))


def lazy_scan(
    path: str,
    options: FileOptions,
    wanted: Sequence[str],
    numbers: Collection[str] = (),
    optional: Sequence[str] = (),
    *,
    size: int = BATCH_BYTES,
) -> Iterator[LazyRows]:
    """The whole file in batches, with those of the `optional` columns that it has."""
    file = recognise(path, options, wanted, optional)
    return file.batches(Request(locate(path, file.names, wanted, optional), numbers, options), size)


def scan(
    path: str,
    options: FileOptions,
    wanted: Sequence[str],
    numbers: Collection[str] = (),
    optional: Sequence[str] = (),
    *,
    size: int = BATCH_BYTES,
) -> Iterator[ParsedRows]:
    """The same batches, parsed."""
    return (parse() for parse in lazy_scan(path, options, wanted, numbers, optional, size=size))
