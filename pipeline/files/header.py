"""Finds the separator, the title and the header from the first lines of a delimited file.

DuckDB's and CleverCSV's sniffers pick a wrong separator among blank, short or title rows, and take
an unclosed quote for a file without quoting, so that damaged rows would pass without an error.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from clickforest.pipeline.files.names import fold
from clickforest.pipeline.files.options import FileOptions
from clickforest.pipeline.files.quoting import Dialect
from clickforest.runtime.errors import UserError, quoted

_SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 100
_FULL_TITLES = 5
_MOST_CELLS = 100_000
_QUOTED = r' *+"(?:[^"\\]++|\\"(?!{0}|[\r\n"]|\Z)|\\|"")*+" *+(?={0}|[\r\n]|\Z)'
_NUMBER = re.compile(r"-?\d[\d.,]*")
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")


class NoHeader(UserError):
    """The file's first row is data, and nothing names its columns."""


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    dialect: Dialect
    end: int
    """The offset in the text at which the rows begin."""


@dataclass(frozen=True)
class _Row:
    raw: list[str]
    cells: list[str]
    """Without the quotes and the spaces that `raw` has."""
    start: int
    end: int


@dataclass(frozen=True)
class _Layout:
    """One way to read the first lines; the one with the greatest `score` is taken."""

    score: tuple[float, ...]
    separator: str
    header: _Row | None
    rows: list[_Row]


def find_header(
    path: str, text: str, options: FileOptions, wanted: Sequence[str], optional: Sequence[str]
) -> Header:
    separators = options.separator or [one for one in _SEPARATORS if one == "," or one in text]
    layouts = [_layout(text, separator, options, wanted, optional) for separator in separators]
    best = max(layouts, key=lambda layout: layout.score)
    if best.header:
        numbers = [cell for cell in best.header.cells if _NUMBER.fullmatch(cell)]
        names_found = best.score[0]
        if wanted and numbers and not names_found:
            raise NoHeader(
                f"{path} has no column {quoted(wanted[0])} and seems to have no header, as "
                f"{quoted(numbers[0])} stands in its place; name the columns in `data.columns`"
            )
        names, end = best.header.cells, best.header.end
    elif options.columns and best.rows:
        names, end = options.columns, best.rows[0].start
    else:
        raise UserError(f"{path} has no rows")
    if best.rows and all(row.cells[len(names) :] == [""] for row in best.rows):
        names = [*names, ""]  # Every row ends with a separator.
    elif not best.header and all(len(row.cells) != len(names) for row in best.rows):
        raise UserError(
            f"{path}: `data.columns` names {len(names)} columns, but split at "
            f"{quoted(best.separator)} its rows have {_usual_width(best.rows)}"
        )
    return Header(tuple(names), _dialect(best, text[end:], options), end)


def _layout(
    text: str, separator: str, options: FileOptions, wanted: Sequence[str], optional: Sequence[str]
) -> _Layout:
    rows = _split(text, separator, options.quotes != "none")
    if not rows:
        return _Layout((), separator, None, [])
    width = _usual_width(rows)
    sought = {fold(name) for name in [*wanted, *optional] or options.columns or ()}
    # Whatever lies above the header is dropped, so the search ends where rows seem to begin.
    full = [at for at, row in enumerate(rows) if _is_full(row, width)]
    reach = max(full[: 1 if options.columns else _FULL_TITLES + 1], default=len(rows))
    candidates = rows[: reach + 1 if options.skip_lines is None else 1]
    hits = [len(sought.intersection(map(fold, row.cells))) if sought else 0 for row in candidates]
    # A title may mention a column, but is not as wide as the rows.
    at = max(range(len(hits)), key=lambda at: (hits[at], len(rows[at].cells) == width))
    found = hits[at]
    if options.columns and not _is_named(rows[at], options.columns):
        titles = [_is_title(row, len(options.columns)) for row in candidates]
        rows = rows[titles.index(False) if False in titles else 0 :]
        header, found, fits = None, 0, width == len(options.columns)
    else:
        if not found:
            at = _likeliest_header(candidates, width)
        header, rows = rows[at], rows[at + 1 :]
        fits = len(header.cells) == width
    regular = sum(len(row.cells) == width for row in rows) / max(1, len(rows))
    skipped = at if header else 0
    is_split = width > 1
    is_tabbed = is_split and separator == "\t"
    score = (found, fits, is_split, round(regular, 1), -skipped, is_tabbed, width)
    return _Layout(score, separator, header, rows)


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _likeliest_header(rows: list[_Row], width: int) -> int:
    """With no name to go by: the fullest row above the first one that has a number."""
    full = [at for at, row in enumerate(rows) if _is_full(row, width)]
    worded = takewhile(lambda at: not any(map(_NUMBER.fullmatch, rows[at].cells)), full)
    first = full[0] if full else 0
    return max(worded, key=lambda at: sum(map(bool, rows[at].cells[1:width])), default=first)


def _is_named(row: _Row, columns: Sequence[str]) -> bool:
    """Whether a row is a header, and not data in which some cell happens to be a column's name."""
    known = {fold(name) for name in columns if any(map(str.isalpha, name))}
    shared = known.intersection(map(fold, row.cells))
    return row.cells == list(columns) or 2 * len(shared) > min(len(row.cells), len(columns))


def _is_full(row: _Row, width: int) -> bool:
    """A spreadsheet pads a title with separators; pandas leaves its index column unnamed."""
    filled = sum(map(bool, row.cells))
    return len(row.cells) in (width, width - 1) and (2 * filled > width or all(row.cells[1:]))


def _is_title(row: _Row, width: int) -> bool:
    """With no header below it, only a line that cannot be a short row passes for a title."""
    if row.cells[0].startswith(("#", "sep=")):
        return len(row.cells) != width
    return len(row.cells) == 1 < width and any(map(str.isalpha, row.cells[0]))


def _split(text: str, separator: str, quotes: bool) -> list[_Row]:
    """The first rows that are not blank. A quote that is not well closed is a mere character."""
    mark = re.escape(separator)
    cell = re.compile(rf"(?:({_QUOTED.format(mark)})|[^{mark}\r\n]*)({mark}|\r\n?|\n|\Z)")
    rows: list[_Row] = []
    end = total = 0
    while end < len(text) and len(rows) < _SAMPLE_ROWS and total < 10 * _MOST_CELLS:
        start, line = end, _LINE.match(text, end)
        assert line
        if quotes and '"' in line[1]:
            raw, cells = [], []
            for found in cell.finditer(text, start):
                raw.append(text[found.start() : found.start(2)])
                cells.append(found[1].strip()[1:-1].replace('""', '"') if found[1] else raw[-1])
                end = found.end()
                if found[2] != separator or len(raw) > _MOST_CELLS:
                    break
        else:
            raw = cells = line[1].split(separator, _MOST_CELLS)
            end = line.end()
        total += len(raw)
        if any(map(str.strip, raw)):
            rows.append(_Row(raw, [cell.strip() for cell in cells], start, end))
    return rows


def _dialect(layout: _Layout, body: str, options: FileOptions) -> Dialect:
    separator, data = layout.separator, body.encode()
    later = [cell for row in layout.rows for cell in row.raw[1:] if cell]
    padded = 2 * sum(cell != cell.strip(" ") for cell in later) > len(later) > 0
    padded |= bool(later) and all(row.raw[-1].endswith(" ") for row in layout.rows)
    dialect = Dialect(separator, options.quotes or "doubled", padded and separator != " ")
    if options.quotes or b'"' not in data:
        return dialect
    if len(dialect.escapes_by_backslash(data)):
        return replace(dialect, quotes="backslash")
    # Programs that write tabs either quote every cell that has a quote, or know no quoting.
    if separator == "\t" and dialect.has_stray_quotes(data):
        return replace(dialect, quotes="none")
    return dialect
