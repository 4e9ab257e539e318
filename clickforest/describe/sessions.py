"""Finds the columns that hold ids of sessions or requests.

Such an id never comes again. A model that has it as a feature overfits each session's clicks,
and looks too good on held-out rows of the same sessions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickforest.describe import entities
from clickforest.describe.columns import Column, Guess, pairs_within
from clickforest.describe.integers import named_as_id
from clickforest.describe.sample import Sample
from clickforest.describe.times import event_seconds

_FEWEST_IDS = 20
_MOST_ROWS = 500
"""In an average session."""
_NEARLY_ALL = 0.95
_HOUR = 3600
_SHORT, _VERY_SHORT = 0.1, 0.02
"""An id's lifespan, as a share of what it would be if the rows were shuffled."""
_UNSURE = "the log cannot tell it from an id that returns, which you may move to `features`"


@dataclass(frozen=True)
class Lifespan:
    """How long ids last, from their first row to their last."""

    usual: float
    """Three quarters of the rows belong to ids that last no longer."""
    relative: float
    """As a share of what it would be if the rows were shuffled."""


class IdGroups:
    """The rows of one column, grouped by its values."""

    def __init__(self, column: Column) -> None:
        self.column = column
        counts = column.counts
        # One value in a large share of the rows, such as 0 or "-", may stand for no id.
        top = int(counts.argmax())
        self.has_placeholder = counts[top] > max(0.1 * column.filled, 20 * np.median(counts))
        self.codes = column.codes
        if self.has_placeholder:
            self.codes = np.where(column.codes == top, -1, column.codes)
            counts = np.delete(counts, top)
        self.sizes = counts

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return pairs_within(self.codes)

    @property
    def page_size(self) -> int | None:
        """The number of rows that most ids have, if there is one."""
        frequencies = np.bincount(self.sizes)
        size = int(frequencies.argmax())
        usual = frequencies[size] >= 0.6 * len(self.sizes) and 1 < size <= len(self.sizes)
        return size if usual else None

    @property
    def heavy_tailed(self) -> bool:
        """As users and items are. Of sizes that fall geometrically, the top tenth hold a third."""
        top = np.sort(self.sizes)[-(len(self.sizes) // 10) :]
        return bool(top.sum() > 0.36 * self.sizes.sum())

    def lies_within(self, other: "IdGroups") -> bool:
        """Whether an id's rows share their value of the other column, and not by chance."""
        first, second = (other.codes[rows] for rows in self.pairs)
        known = (first >= 0) & (second >= 0)
        if known.sum() < _FEWEST_IDS:
            return False
        return bool(np.mean(first[known] == second[known]) >= _NEARLY_ALL)

    def is_part_of(self, other: "IdGroups") -> bool:
        """Whether its ids divide those of the other column further."""
        return len(self.sizes) >= 1.1 * len(other.sizes) and self.lies_within(other)

    def is_contiguous(self, rows: np.ndarray) -> bool:
        """Whether, among these rows, each id's follow one another."""
        codes = self.codes[rows]
        codes = codes[codes >= 0]
        repeats = len(codes) - np.count_nonzero(np.bincount(codes))
        neighbours = np.count_nonzero(codes[1:] == codes[:-1])
        return bool(repeats >= _FEWEST_IDS and neighbours >= _NEARLY_ALL * repeats)

    def lifespan(self, times: np.ndarray) -> Lifespan | None:
        """`times` has each row's time or place, or NaN for a row that does not count."""
        known = (self.codes >= 0) & ~np.isnan(times)
        codes, times = self.codes[known], times[known]
        counts = np.bincount(codes)
        repeated = counts > 1
        if repeated.sum() < _FEWEST_IDS or not np.ptp(times):
            return None
        first, last = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(first, codes, times)
        np.maximum.at(last, codes, times)
        counts, spans = counts[repeated], (last - first)[repeated]
        # On average, k random points span (k - 1) / (k + 1) of their range.
        shuffled = np.ptp(times) * (counts - 1) / (counts + 1)
        usual = np.quantile(np.repeat(spans, counts), 0.75)
        return Lifespan(float(usual), float(counts @ spans / (counts @ shuffled)))


@dataclass(frozen=True)
class Session:
    """A column of session or request ids."""

    ids: IdGroups
    evidence: str
    sure: bool = True

    @property
    def note(self) -> str:
        if self.sure:
            return f"a session's or request's id, which will not come again: {self.evidence}"
        return f"taken for a session's id, to be safe: {self.evidence}; {_UNSURE}"


def find_sessions(sample: Sample, guesses: Mapping[str, Guess]) -> list[Session]:
    """The columns of session and request ids, the coarsest first."""
    columns = [column for column in sample.columns if _may_be_ids(column, guesses[column.name])]
    candidates = [ids for ids in map(IdGroups, columns) if len(ids.sizes) >= _FEWEST_IDS]
    check = _SessionCheck(sample, guesses, candidates)
    found = [session for session in map(check, candidates) if session]
    # What holds several sessions is a user.
    named = [s.ids for s in found if "session" in s.ids.column.name.casefold()]
    found = [s for s in found if s.sure or not any(ids.is_part_of(s.ids) for ids in named)]
    # What divides a session is a request, whatever else is known of it.
    session_ids = [session.ids for session in found]
    for ids in candidates:
        if ids not in session_ids and not entities.is_lasting(ids.column):
            parents = [other.column.name for other in session_ids if ids.is_part_of(other)]
            found += [Session(ids, f"each lies within one {name}") for name in parents[:1]]
    return sorted(found, key=lambda session: len(session.ids.sizes))


def _may_be_ids(column: Column, guess: Guess) -> bool:
    if len(column.values) < _FEWEST_IDS or guess.kind is None:
        return False
    if guess.kind == "categorical" or (entities.is_session(column) and guess.kind != "text"):
        return True
    if guess.kind != "numeric" or column.numbers is None or named_as_id(column) is False:
        return False
    # Ids from a counter can pass for amounts.
    whole = np.isfinite(column.numbers).all() and not (column.numbers % 1).any()
    return bool(whole and np.ptp(column.numbers) < 2 * len(column.numbers))


class _SessionCheck:
    """Weighs the evidence on one column, from the strongest to the weakest."""

    def __init__(self, sample: Sample, guesses: Mapping[str, Guess], ids: list[IdGroups]) -> None:
        self._candidates = ids
        self._people = [one for one in ids if entities.is_person(one.column)]
        self._lasting = [one for one in ids if entities.is_lasting(one.column)]
        self._seconds = event_seconds([(c, guesses[c.name]) for c in sample.columns])
        self._times_are_fine = self._seconds is not None and len(np.unique(self._seconds)) >= 5
        # A log that is sorted by label keeps its order only within one class.
        labels = sample.label.codes
        self._in_order = np.ones(len(labels), bool)
        if sample.sorted_by_label and len(sample.label.values) == 2:
            self._in_order = labels == sample.label.counts.argmax()
        self._places = np.where(self._in_order, self._in_order.cumsum(), np.nan)

    def __call__(self, ids: IdGroups) -> Session | None:
        column, size = ids.column, ids.sizes.mean()
        if entities.is_session(column):
            counted = ids.heavy_tailed and column.numbers is not None and not named_as_id(column)
            return None if counted else Session(ids, f"by its name, with {size:.3g} rows to each")
        if size > min(_MOST_ROWS, 2 * len(ids.sizes)):
            return None
        span = None if self._seconds is None else ids.lifespan(self._seconds)
        if span and span.usual > (_HOUR if span.relative > 0.5 else 6 * _HOUR):
            return None
        brief = span is not None and span.relative < _SHORT and self._times_are_fine
        owner = next((p.column.name for p in self._people if ids.is_part_of(p)), None)
        if entities.is_lasting(column) and not (brief and owner):
            return None
        mostly_single = np.count_nonzero(ids.sizes == 1) > ids.sizes.sum() / 2
        if (mostly_single and not owner) or self._describes_another(ids):
            return None
        shared = self._people and not any(map(ids.lies_within, self._people))
        if shared and not ids.page_size:
            return None
        if span and brief and (owner or span.usual or not ids.heavy_tailed):
            lasting = f"last {span.usual:,.0f} s or less" if span.usual else "have a single time"
            return Session(ids, f"most {lasting}")
        return self._without_times(ids, owner)

    def _describes_another(self, ids: IdGroups) -> bool:
        """Whether it is fixed for each user or item, as a postcode or a brand is."""
        return any(other is not ids and other.lies_within(ids) for other in self._lasting)

    def _without_times(self, ids: IdGroups, owner: str | None) -> Session | None:
        hinted = entities.may_be_session(ids.column)
        contiguous = ids.is_contiguous(self._in_order)
        if owner:
            sure = hinted or contiguous or bool(ids.page_size)
            return Session(ids, f"each lies within one {owner}", sure)
        if ids.page_size:
            return Session(ids, f"most have exactly {ids.page_size} rows", hinted)
        if contiguous:
            if ids.heavy_tailed and not hinted:
                return None
            return Session(ids, "the rows of each follow one another", hinted)
        span = ids.lifespan(self._places)
        limit = _VERY_SHORT if ids.heavy_tailed and not hinted else _SHORT
        if span and span.relative < limit and not self._follows_the_sorting(ids, span):
            return Session(ids, "the rows of each lie close together")
        if hinted and not ids.heavy_tailed and ids.sizes.mean() > 2:
            return Session(ids, "by its name and its even sizes", False)
        return None

    def _follows_the_sorting(self, ids: IdGroups, span: Lifespan) -> bool:
        """In a file sorted by shop, an item's rows lie close together, but all over its shop's."""
        for other in self._candidates:
            if other.is_contiguous(self._in_order) and ids.is_part_of(other):
                outer = other.lifespan(self._places)
                if outer and span.relative > 0.5 * outer.relative:
                    return True
        return False
