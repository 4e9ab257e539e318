"""`skip_lines` describes the training files, and must cost another file none of its rows."""

import hashlib
from collections.abc import Sequence

from clickforest.pipeline.files.delimited import Delimited
from clickforest.pipeline.files.formats import first_lines, recognise
from clickforest.pipeline.files.names import locate
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.rows import Request
from clickforest.pipeline.files.text import TextFormat
from clickforest.runtime.errors import UserError


def _digest(lines: bytes) -> str:
    return hashlib.sha256(lines).hexdigest()


def skipped_digest(path: str, options: FileOptions) -> str | None:
    """Stands for the lines that are skipped."""
    return _digest(first_lines(path, options)) if options.skip_lines else None


def for_another_file(
    path: str, options: FileOptions, wanted: Sequence[str], known: str | None = None
) -> FileOptions:
    """`known` is the digest of the lines that training skipped, which are no rows."""
    if not options.skip_lines:
        return options
    try:
        file = recognise(path, options, wanted)
        request = Request(locate(path, file.names, wanted), (), options)
    except UserError:  # its header, or all of it, lies in those lines
        return options.model_copy(update={"skip_lines": None})
    has_header = isinstance(file, Delimited) and not options.columns
    if has_header or not isinstance(file, TextFormat):
        return options
    if _digest(lines := first_lines(path, options)) != known:
        skipped = file.parse(lines.decode(errors="replace").encode(), 1, request)
        if skipped.table.num_rows:
            raise UserError(
                f"{skipped.place(0)} looks like a row, but training had `skip_lines: "
                f"{options.skip_lines}`; say how many lines to skip here with --skip-lines, "
                "0 for none"
            )
    return options
