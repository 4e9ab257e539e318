"""Applies training's `skip_lines` to a file that is scored, without losing any of its rows."""

from collections.abc import Sequence
from hashlib import sha256

from clickforest.pipeline.files.delimited import Delimited
from clickforest.pipeline.files.formats import first_lines, recognise
from clickforest.pipeline.files.names import locate
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.rows import Request
from clickforest.pipeline.files.text import TextFormat
from clickforest.runtime.errors import UserError


def skipped_digest(path: str, options: FileOptions) -> str | None:
    """A digest of the lines that `skip_lines` skips, if any."""
    return sha256(first_lines(path, options)).hexdigest() if options.skip_lines else None


def for_another_file(
    path: str, options: FileOptions, wanted: Sequence[str], known: str | None = None
) -> FileOptions:
    """The options for this file. `known` is the digest of the lines that training skipped."""
    if not options.skip_lines:
        return options
    try:
        file = recognise(path, options, wanted)
        request = Request(locate(path, file.names, wanted), (), options)
    except UserError:  # its header, or all of it, lies in those lines
        return options.model_copy(update={"skip_lines": None})
    has_header = isinstance(file, Delimited) and not options.columns
    if has_header or not isinstance(file, TextFormat) or skipped_digest(path, options) == known:
        return options
    lines = first_lines(path, options).decode(errors="replace").encode()
    skipped = file.parse(lines, 1, request)
    if skipped.table.num_rows:
        raise UserError(
            f"{skipped.place(0)} looks like a row, but training had `skip_lines: "
            f"{options.skip_lines}`; say how many lines to skip here with --skip-lines, 0 for none"
        )
    return options
