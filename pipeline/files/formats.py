"""Detects a file's format and layout from its first bytes."""

import codecs
import re
from collections.abc import Sequence

from clickforest.pipeline.files import content
from clickforest.pipeline.files.delimited import Delimited
from clickforest.pipeline.files.header import find_header
from clickforest.pipeline.files.jsonl import JsonLines
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.parquet import Parquet
from clickforest.pipeline.files.rows import Format
from clickforest.pipeline.files.text import decode, too_long
from clickforest.runtime import limits
from clickforest.runtime.errors import UserError

_HEAD_BYTES = 1 << 18
_HEAD_LINES = 8
_FOREIGN = {
    rb"PK\x03\x04": "an Excel workbook or a zip archive; save or unpack it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed by bzip2, xz or zstd; unpack it, or use gzip",
    rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"': "one JSON array; write JSON Lines, with one object per line",
}


def recognise(
    path: str, options: FileOptions, wanted: Sequence[str], optional: Sequence[str] = ()
) -> Format:
    with content.unpacked(path) as file:
        magic = file.read(64)
    if re.match(rb"PAR1[\x00-\x08\x15]", magic):
        return Parquet.at(path)
    for pattern, what in _FOREIGN.items():
        if re.match(pattern, magic):
            raise UserError(f"{path} is {what}")

    head, newline = _head(path, options)
    start = _after_skipped(head, newline, options)
    line = 1 + head.count(newline, 0, start)
    text = decode(path, head[start:], line, newline)
    if not text.strip():
        raise UserError(f"{path} is empty{' below the skipped lines' if line > 1 else ''}")
    if text.count("\0", 0, 64) > 4:
        raise UserError(f"{path} is not {options.encoding} text; set `data.encoding` if it is text")
    if re.match(r'\s*\{\s*["}]', text) or re.search(r"\.(jsonl|ndjson)(\.gz)?$", path):
        lines = JsonLines(path, (), options.encoding, newline, start, line)
        return lines.with_keys(head[start:], [*wanted, *optional])
    header = find_header(path, text, options, wanted, optional)
    start += len(text[: header.end].encode())
    line = 1 + head.count(newline, 0, start)
    return Delimited(path, header.names, options.encoding, newline, start, line, header.dialect)


def first_lines(path: str, options: FileOptions) -> bytes:
    """Those that `skip_lines` skips."""
    head, newline = _head(path, options)
    return head[: _after_skipped(head, newline, options)].removeprefix(codecs.BOM_UTF8)


def _after_skipped(head: bytes, newline: bytes, options: FileOptions) -> int:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    for _ in range(min(options.skip_lines or 0, len(head))):
        start = head.find(newline, start) + 1 or len(head)
    return start


def _head(path: str, options: FileOptions) -> tuple[bytes, bytes]:
    """The first whole lines, and the byte that ends them."""
    head, newline, whole = bytearray(), b"\n", True
    lines, needed = {b"\n": 0, b"\r": 0}, _HEAD_LINES + (options.skip_lines or 0)
    for chunk in content.chunks(path, options.encoding, _HEAD_BYTES):
        if lines[newline] >= needed:
            whole = False
            break
        head += chunk
        lines = {end: count + chunk.count(end) for end, count in lines.items()}
        only_cr = lines[b"\r"] > lines[b"\n"] and re.match(rb"[^\r\n]*+\r++[^\n]", head)
        newline = b"\r" if only_cr else b"\n"
        if len(head) - head.rfind(newline) > limits.LINE_BYTES + 1:
            raise too_long(path, lines[newline] + 1)
    return bytes(head if whole else head[: head.rfind(newline) + 1]), newline
