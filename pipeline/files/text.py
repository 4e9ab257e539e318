"""The base of the two text formats, which cuts a file into blocks of whole rows."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from clickforest.pipeline.files import content
from clickforest.pipeline.files.rows import Format, LazyRows, ParsedRows, Piece, Reject, Request
from clickforest.runtime import limits, storage
from clickforest.runtime.errors import UserError, quoted

BLOCK_BYTES = 1 << 19
"""Text is passed over several times, by Arrow once for each column, so a block fits the cache."""


def too_long(path: str, line: int) -> UserError:
    return UserError(f"{path}, line {line}: the row is longer than {limits.LINE_BYTES >> 20} MB")


@dataclass(frozen=True)
class TextFormat(Format):
    encoding: str
    newline: bytes
    """The byte that ends a line: CR in old Mac files, else LF."""
    start: int
    first_line: int
    """The byte and the line at which the rows begin."""

    @abstractmethod
    def parse(self, data: bytes, first_line: int, request: Request) -> ParsedRows:
        """Reads a block of whole rows."""

    def whole_rows(self, data: bytes, first_line: int, last: bool) -> int:
        """The length of the finished rows in `data`, which is `last` if no row may go on."""
        return data.rfind(self.newline) + 1

    def reject(self, line: int, reason: str, text: str) -> Reject:
        return Reject(line, f"{self.path}, line {line}", reason, text)

    def count_lines(self, data: bytes | memoryview) -> int:
        # Several times as fast as bytes.count, and free of the GIL.
        codes, step = np.frombuffer(data, np.uint8), BLOCK_BYTES
        return sum(
            int(np.count_nonzero(codes[at : at + step] == self.newline[0]))
            for at in range(0, len(codes), step)
        )

    def blocks(self, size: int) -> Iterator[tuple[memoryview, int]]:
        """Blocks of whole rows, each with its first line, that add up to the file's rows."""
        rest, line = b"", self.first_line
        # With chunks no longer than the limit, a longer line always begins in `rest`.
        size = min(size, limits.LINE_BYTES)
        for chunk in content.chunks(self.path, self.encoding, size, self.start, read_ahead=True):
            data = rest + chunk
            over_limit = len(data) > limits.LINE_BYTES
            if over_limit and data.find(self.newline, 0, limits.LINE_BYTES + 1) < 0:
                raise too_long(self.path, line)
            end = self.whole_rows(data, line, last=False)
            if end:
                block = memoryview(data)[:end]
                yield block, line
                line += self.count_lines(block)
            elif over_limit:
                self.whole_rows(data, line, last=True)
                raise too_long(self.path, line)
            rest = data[end:]
        if rest:
            self.whole_rows(rest, line, last=True)
            yield memoryview(rest), line

    def cut(self, request: Request, size: int, stem: str) -> Iterator[Piece]:
        # Finding the rows takes a pass over the text, so an object is kept if the scratch is here.
        downloads = storage.is_remote(self.path) and not storage.is_remote(stem)
        is_plain = content.is_utf8(self.encoding) and not content.is_gzip(self.path)
        in_place = is_plain and not downloads
        start, blocks = self.start, self.blocks(min(size, BLOCK_BYTES))
        for first in blocks:
            stored, length = f"{stem}-{start:013}.txt", 0
            with nullcontext() if in_place else storage.create(stored) as file:
                for block, _ in itertools.chain([first], blocks):
                    if file:
                        file.write(block)
                    length += len(block)
                    if length + len(block) > size:
                        break
            if in_place:
                yield Piece(self, first[1], self.path, start, start + length)
            else:
                yield Piece(self, first[1], stored, 0, length)
            start += length

    def read(self, piece: Piece, request: Request) -> ParsedRows:
        with content.opened(piece.stored) as file:
            file.seek(piece.start)
            data = file.read(piece.stop - piece.start)
        if len(data) != piece.stop - piece.start:
            raise UserError(f"{self.path} changed while it was being read")
        return self._checked_parse(data, piece.first_line, request)

    def batches(self, request: Request, size: int) -> Iterator[LazyRows]:
        for block, line in self.blocks(size):
            yield partial(self._checked_parse, block.tobytes(), line, request)

    def _checked_parse(self, data: bytes, first_line: int, request: Request) -> ParsedRows:
        if not data.isascii():
            decode(self.path, data, first_line, self.newline)
        return self.parse(data, first_line, request)


def decode(path: str, data: bytes, first_line: int, newline: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = first_line + data.count(newline, 0, error.start)
        raise UserError(
            f"{path}, line {line}: {quoted(data[error.start : error.start + 8])} is not UTF-8 "
            "text; set `data.encoding`, for instance to cp1252 or utf-16"
        ) from None
