"""Finds the quoted cells of delimited text, without a loop over its bytes.

Cutting a file into pieces, and naming a bad row's line, need offsets that Arrow does not give.

Arrow opens a quoted cell only at the start of a cell, and reads a doubled quote inside one as a
quote. So a run of an even number of quotes changes nothing; an odd run where a cell could start
flips between inside and outside; and after any other odd run the text is outside, whether the run
closed a cell or was an inch mark.
"""

import re
from dataclasses import dataclass

import numpy as np

from clickforest.pipeline.files.options import Quotes
from clickforest.pipeline.values.arrays import gather_spans

_QUOTE, _SPACE, _BACKSLASH, _LF, _CR = b'" \\\n\r'
_TAIL_BYTES = 1 << 14


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: Quotes = "doubled"
    padded: bool = False
    """Spaces around a cell are not part of it."""

    def open_quote(self, data: bytes, end: int) -> int | None:
        """The offset of the quote that is still open at `end`, if there is one."""
        if self.quotes == "none":
            return None
        end = data.rfind(b'"', 0, end) + 1
        # A closing quote decides the state whatever came before, so the tail is mostly enough.
        start = data.rfind(b"\n", 0, max(0, end - _TAIL_BYTES)) + 1
        edges, resolved = self._find_edges(data[start:end])
        if start and not resolved:
            start, edges = 0, self._edges(data[:end])
        return start + int(edges[-1]) if len(edges) % 2 else None

    def spans(self, data: bytes) -> np.ndarray:
        """The (opening, closing) offsets of the quoted cells that are closed."""
        edges = self._edges(data)
        return edges[: len(edges) // 2 * 2].reshape(-1, 2)

    def ill_closed(self, data: bytes) -> np.ndarray:
        """The spans of quoted cells that go on after their closing quote."""
        spans = self.spans(data)
        return spans[~self._at_border(_codes(data), spans[:, 1] + 1, 1)]

    def has_stray_quotes(self, data: bytes) -> bool:
        """Whether some quote stands where no program that quotes its cells would put one."""
        codes, edges = _codes(data), self._edges(data)
        starts = _runs(codes, _QUOTE)[0]
        within_a_cell = _outside(edges, starts) & ~self._at_border(codes, starts - 1, -1)
        return bool(len(edges) == 1 or within_a_cell.any() or len(self.ill_closed(data)))

    def escapes_by_backslash(self, data: bytes) -> np.ndarray:
        """The offsets of quotes that make sense only if the backslash before them escapes them."""
        if self.quotes != "doubled" or b"\\" not in data or b'\\"' not in data:
            return np.empty(0, int)
        codes = _codes(data)
        closing = self.ill_closed(data)[:, 1]
        # In `\""` at the end of a cell, the cell's own closing quote seems to be doubled.
        starts, stops = _runs(codes, _QUOTE)
        last = (stops - starts == 2) & self._at_border(codes, stops, 1)
        edges = self._edges(data)
        after = np.searchsorted(edges, starts[last])
        badly = np.append(np.isin(edges, closing), True)[after] & (after % 2 == 1)
        suspects = np.union1d(closing, starts[last][badly])
        return suspects[codes[suspects - 1] == _BACKSLASH]

    def standardized(self, data: bytes) -> bytes:
        """The same rows on the same lines, with quotes doubled and no padding."""
        if self.quotes != "backslash" and not self.padded:
            return data
        edges, codes = self._edges(data), _codes(self._doubled(data))
        keep = np.ones(len(codes), bool)
        if self.quotes == "backslash":
            starts, stops = _runs(codes, _BACKSLASH)
            inside = ~_outside(edges, starts)
            keep[gather_spans(starts[inside], (stops - starts)[inside] // 2)] = False
        if self.padded:
            starts, stops = _runs(codes, _SPACE)
            around = self._is_border(codes, starts - 1) | self._is_border(codes, stops)
            around &= _outside(edges, starts)
            keep[gather_spans(starts[around], (stops - starts)[around])] = False
        return codes[keep].tobytes()

    def _doubled(self, data: bytes) -> bytes:
        if self.quotes != "backslash":
            return data
        return re.sub(rb'\\[\\"]', lambda pair: b'""' if pair[0] == b'\\"' else pair[0], data)

    def _edges(self, data: bytes) -> np.ndarray:
        """The offsets at which quoted cells open and close, in turn; `data` starts with a row."""
        return self._find_edges(data)[0]

    def _find_edges(self, data: bytes) -> tuple[np.ndarray, bool]:
        """`_edges`, and whether some quote leaves the text outside for certain."""
        if self.quotes == "none" or b'"' not in data:
            return np.empty(0, int), False
        codes = _codes(self._doubled(data))
        starts, stops = _runs(codes, _QUOTE)
        odd = (stops - starts) & 1 == 1
        starts, stops = starts[odd], stops[odd]
        flips = self._at_border(codes, starts - 1, -1)
        count = np.cumsum(flips)
        inside = (count - np.maximum.accumulate(np.where(flips, 0, count))) & 1 == 1
        changes = np.diff(inside, prepend=False)
        return np.where(inside, starts, stops - 1)[changes], not flips.all()

    def _at_border(self, codes: np.ndarray, offsets: np.ndarray, direction: int) -> np.ndarray:
        """Whether a cell ends at each offset, once any padding is stepped over."""
        if self.padded:
            starts, stops = _runs(codes, _SPACE)
            spaces = codes.take(offsets, mode="clip") == _SPACE
            run = np.searchsorted(starts, offsets[spaces], "right") - 1
            offsets = offsets.copy()
            offsets[spaces] = stops[run] if direction > 0 else starts[run] - 1
        return self._is_border(codes, offsets)

    def _is_border(self, codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        found = codes.take(offsets, mode="clip")
        beyond = (offsets < 0) | (offsets >= len(codes))
        return (found == ord(self.separator)) | (found == _LF) | (found == _CR) | beyond

    def row_spans(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Where each row starts and stops. As for Arrow, a line of no bytes is not a row."""
        codes = _codes(data)
        breaks = np.flatnonzero((codes == _LF) | (codes == _CR))
        breaks = breaks[_outside(self._edges(data), breaks)]
        starts, stops = np.append(0, breaks + 1), np.append(breaks, len(data))
        return starts[starts < stops], stops[starts < stops]


def _outside(edges: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, offsets) % 2 == 0


def _codes(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def _runs(codes: np.ndarray, byte: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of the byte starts and stops."""
    changes = np.flatnonzero(np.diff(codes == byte, prepend=False, append=False))
    return changes[::2], changes[1::2]
