"""Parses CSV, TSV and the like with Arrow, each column as text or, if asked, as numbers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from clickforest.pipeline.files.decimal_marks import as_numbers
from clickforest.pipeline.files.options import Quotes
from clickforest.pipeline.files.quoting import Dialect
from clickforest.pipeline.files.rows import ParsedRows, Request
from clickforest.pipeline.files.text import BLOCK_BYTES, TextFormat
from clickforest.runtime.errors import UserError

_TEXT = pa.large_string()
_QUOTE_ADVICE = "if quotes are ordinary characters in this file, set `data.quotes: none`"


@dataclass(frozen=True)
class Delimited(TextFormat):
    dialect: Dialect

    def whole_rows(self, data: bytes, first_line: int, last: bool) -> int:
        end = len(data) if last else data.rfind(self.newline) + 1
        opening = self.dialect.open_quote(data, end)
        if opening is None:
            return end
        if last:
            self._check_quotes(data, first_line, multiline=True)
            raise self._error(data, first_line, opening, f"a quote is not closed; {_QUOTE_ADVICE}")
        # The line on which the open cell starts may itself lie within an earlier cell of its row.
        end = data.rfind(self.newline, 0, opening) + 1
        if self.dialect.open_quote(data, end) is None:
            return end
        return int(self.dialect.row_spans(data[: opening + 1])[0][-1])

    def parse(self, data: bytes, first_line: int, request: Request) -> ParsedRows:
        standard = self.dialect.standardized(data)
        numbers = [name for name in request.positions if name in request.numbers]
        try:
            direct = [] if request.options.decimal == "," else numbers
            # Arrow loses the LF of a quoted CRLF that lies across two blocks.
            block = len(standard) if b'"' in standard and b"\r" in standard else BLOCK_BYTES
            table, invalid = self._arrow(standard, request, direct, block)
        except pa.ArrowInvalid:  # a cell that is no plain number, or a row longer than a block
            table, invalid = self._arrow(standard, request, [], len(standard))
        if b'"' in data:
            lines = self.count_lines(data) + (not data.endswith(self.newline))
            multiline = lines != len(table) + len(invalid)
            self._check_quotes(data, first_line, multiline)
            if multiline and self.dialect.separator == "\t" and not request.options.quotes:
                self._check_swallowed_rows(data, first_line)

        skipped = [row.number - 1 for row in invalid]
        rejected = []
        starts = self._lines(standard, first_line, [])[skipped].tolist() if invalid else []
        for line, row in zip(starts, invalid, strict=True):
            if not self._is_blank(row.text.encode()):
                reason = f"{row.actual_columns} cells instead of {len(self.names)}"
                rejected.append(self.reject(line, reason, row.text))
        if all(column.null_count for column in table.columns):
            table, skipped = self._without_blank_rows(table, standard, skipped)
        find_lines = partial(self._lines, standard, first_line, skipped)
        rows = ParsedRows(self.path, table, rejected, find_lines)
        return as_numbers(rows, numbers, request.options.decimal, self.dialect.separator)

    def _arrow(
        self, data: bytes, request: Request, numbers: list[str], block: int
    ) -> tuple[pa.Table, list[csv.InvalidRow]]:
        invalid: list[csv.InvalidRow] = []

        def skip(row: csv.InvalidRow) -> str:
            invalid.append(row)
            return "skip"

        # With no column wanted, one is read all the same, so that the rows are counted.
        types = {str(at): _TEXT for at in request.positions.values()} or {"0": _TEXT}
        types |= {str(request.positions[name]): pa.float64() for name in numbers}
        # Arrow would take the first cell's U+FEFF for a byte-order mark, and refuses no bytes.
        data = b"\n" + data if data[:3] in (b"", b"\xef\xbb\xbf") else data
        names = [str(at) for at in range(len(self.names))]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=block + 2, column_names=names),
            csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quotes != "none" and '"',
                newlines_in_values=True,
                invalid_row_handler=skip,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=["", *request.options.missing],
                strings_can_be_null=True,
            ),
        )
        return request.select(table, names).combine_chunks(), invalid

    def _check_quotes(self, data: bytes, first_line: int, multiline: bool) -> None:
        """Stops at quotes that Arrow would silently misread."""
        for offset in self.dialect.escapes_by_backslash(data):
            advice = "a backslash escapes a quote; set `data.quotes: backslash`"
            raise self._error(data, first_line, offset, advice)
        for opening, closing in self.dialect.ill_closed(data) if multiline else ():
            if data.find(self.newline, opening, closing) >= 0:
                advice = f"a quote is not closed, and would swallow the next rows; {_QUOTE_ADVICE}"
                raise self._error(data, first_line, opening, advice)

    def _check_swallowed_rows(self, data: bytes, first_line: int) -> None:
        """A stray quote and a later inch mark look like one quoted cell with whole rows in it."""
        codes, spans = np.frombuffer(data, np.uint8), self.dialect.spans(data)
        tabs, lines = (
            np.diff(np.searchsorted(np.flatnonzero(codes == byte), spans)).ravel()
            for byte in b"\t" + self.newline
        )
        for opening in spans[(tabs > 1) & (tabs == lines * (len(self.names) - 1)), 0]:
            advice = f"a quoted cell seems to hold whole rows; {_QUOTE_ADVICE}, else `doubled`"
            raise self._error(data, first_line, opening, advice)

    def _error(self, data: bytes, first_line: int, offset: int, cause: str) -> UserError:
        line = first_line + data.count(self.newline, 0, offset)
        return UserError(f"{self.path}, line {line}: {cause}")

    def _is_blank(self, row: bytes) -> bool:
        return not row.strip(b" \t\x1a" + self.dialect.separator.encode())

    def _row_spans(self, standard: bytes) -> tuple[np.ndarray, np.ndarray]:
        quotes: Quotes = "none" if self.dialect.quotes == "none" else "doubled"
        return Dialect(self.dialect.separator, quotes).row_spans(standard)

    def _without_blank_rows(
        self, table: pa.Table, standard: bytes, skipped: list[int]
    ) -> tuple[pa.Table, list[int]]:
        """Drops rows of only separators, but not those that have cells in unwanted columns."""
        empty = np.ones(len(table), bool)
        for column in table.columns:
            empty &= column.is_null().to_numpy()
        if not empty.any():
            return table, skipped
        starts, stops = self._row_spans(standard)
        source = np.delete(np.arange(len(starts)), skipped)
        empty[empty] = [self._is_blank(standard[starts[at] : stops[at]]) for at in source[empty]]
        return table.filter(~empty), skipped + source[empty].tolist()

    def _lines(self, standard: bytes, first_line: int, skipped: list[int]) -> np.ndarray:
        newlines = np.flatnonzero(np.frombuffer(standard, np.uint8) == self.newline[0])
        starts = np.delete(self._row_spans(standard)[0], skipped)
        return first_line + np.searchsorted(newlines, starts)
