"""Finds other outcomes of the same impression, such as a like beside a click.

They predict the label well, but are not known when a row is scored. Outcomes form a funnel: one
hardly ever comes without the other. An honest feature only shifts the odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickforest.describe.columns import Column, pairs_within
from clickforest.describe.label import LabelGuess
from clickforest.pipeline.measures import metrics

_OUTCOME_WORDS = frozenset(
    """click clicked clk tap like liked dislike hate share shared forward comment commented follow
    favorite favourite fav collect save saved skip skipped bounce bounced hide dismissed read
    finish finished complete completed completion play played watch dwell stay scroll view engaged
    engagement convert converted conversion conv purchase purchased buy bought order ordered
    cart checkout booking booked install installed revenue gmv profile""".split()  # noqa: SIM905
)
_FILLER_WORDS = frozenset(
    """is has was did flag label long valid add added to enter time duration ms s sec secs seconds
    ratio pct percent depth value amount""".split()  # noqa: SIM905
)
_CERTAIN, _LIKELY = 30.0, 11.0
"""G statistics with a chance of about 1 in 20 million, and 1 in 1,000."""
_FEWEST_IDS = 20
_MOST_ROWS = 100_000
"""For the checks that sort."""


@dataclass(frozen=True)
class Contingency:
    """A 2 x 2 table of rows, counted by a flag and an event."""

    both: int
    only_flag: int
    only_event: int
    neither: int

    @classmethod
    def of(cls, flag: np.ndarray, event: np.ndarray) -> "Contingency":
        both, flags, events = (int(np.count_nonzero(x)) for x in (flag & event, flag, event))
        return cls(both, flags - both, events - both, len(flag) - flags - events + both)

    @property
    def precision(self) -> float:
        return self.both / max(self.both + self.only_flag, 1)

    @property
    def recall(self) -> float:
        return self.both / max(self.both + self.only_event, 1)

    @property
    def false_positive_rate(self) -> float:
        return self.only_flag / max(self.only_flag + self.neither, 1)

    @property
    def odds_ratio(self) -> float:
        return self.both * self.neither / max(self.only_flag * self.only_event, 1e-9)

    @property
    def evidence(self) -> float:
        """The G statistic against independence."""
        seen = np.array([[self.both, self.only_flag], [self.only_event, self.neither]])
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / max(seen.sum(), 1)
        some = seen > 0
        return float(2 * seen[some] @ np.log(seen[some] / expected[some]))

    def is_implication(self, share: float) -> bool:
        """`share` is the precision or the recall. The more exceptions, the higher the bar."""
        strong = self.odds_ratio >= (30 if share >= 0.97 else 100 if share >= 0.8 else 200)
        return strong and share >= 0.5 and self.evidence >= _CERTAIN

    @property
    def flag_needs_event(self) -> bool:
        # No feature makes a click nearly certain in a few rows that are otherwise like the rest.
        rare = self.recall <= 0.3 and self.precision >= 0.9 and self.odds_ratio >= 25
        return (rare and self.evidence >= _CERTAIN) or self.is_implication(self.precision)

    @property
    def event_needs_flag(self) -> bool:
        # A flag that is nearly always on, such as "not a bot", is a precondition.
        return self.false_positive_rate <= 0.7 and self.is_implication(self.recall)

    @property
    def event_mostly_has_flag(self) -> bool:
        return self.recall >= 0.75 and self.odds_ratio >= 4 and self.evidence >= _CERTAIN


class Suspect:
    """A column that may be an outcome, on the rows with a label, as a flag and as a measure."""

    def __init__(self, column: Column, has_label: np.ndarray) -> None:
        self.column, self.name, self._has_label = column, column.name, has_label
        self._codes = column.codes[has_label]
        self.two_valued = len(column.values) + bool(column.blanks) == 2

    @cached_property
    def flag(self) -> np.ndarray | None:
        """Where something happened: the rarer of two values, or anything but blank and zero."""
        if self.two_valued:
            flag = self._codes == 0
            return flag if flag.mean() <= 0.5 else ~flag
        numbers = self.column.numbers
        empty = np.zeros(len(self.column.values), bool) if numbers is None else numbers == 0
        if numbers is not None and numbers.min() == -1:
            empty |= numbers == -1
        flag = ~np.append(empty, True)[self._codes]
        return flag if 0 < flag.mean() < 1 else None

    def flag_for(self, event: np.ndarray) -> np.ndarray | None:
        """Of two values, the one that goes with the event."""
        if self.flag is None or not self.two_valued:
            return self.flag
        return ~self.flag if Contingency.of(self.flag, event).odds_ratio < 1 else self.flag

    @cached_property
    def measure(self) -> np.ndarray | None:
        """Its numbers, with blanks below them all."""
        if self.column.numbers is None or self.two_valued:
            return None
        numbers = np.nan_to_num(self.column.numbers, posinf=0, neginf=0)
        return np.append(numbers, numbers.min() - 1)[self._codes]

    @cached_property
    def step(self) -> int:
        return len(self._codes) // _MOST_ROWS + 1

    @property
    def is_named_as_outcome(self) -> bool:
        """`is_like` and `play_ms` are. `likes`, `last_click` and `avg_play_ms` are history."""
        words = set(self.column.words)
        dated = any(char.isdigit() for char in self.name)  # as in click_7d
        only_known = words <= _OUTCOME_WORDS | _FILLER_WORDS
        return not dated and only_known and bool(words & _OUTCOME_WORDS)


class OutcomeCheck:
    def __init__(self, label: Column, target: LabelGuess, ids: Sequence[Column]) -> None:
        """`ids` are the columns of users, items and the like, but not of sessions."""
        self._name, self._target, self._has_label = label.name, target, label.codes >= 0
        self._ids = [column for column in ids if len(column.values) >= _FEWEST_IDS]
        self._event = target.targets if target.binary else _above_floor(target.targets)
        self._high = target.targets if target.binary else _upper_half(target.targets)
        self._pairs: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def reasons(self, columns: Sequence[Column], leaks: Sequence[Column]) -> dict[str, str]:
        """Why columns are taken for outcomes. `leaks` are known to be, and give others away."""
        suspects = [Suspect(column, self._has_label) for column in columns]
        found = {}
        for suspect in suspects:
            reason = self._by_label(suspect)
            if reason and not self._is_attribute(suspect.column):
                found[suspect] = reason
        for suspect, reason in self._side_funnel(suspects).items():
            found.setdefault(suspect, reason)
        known = [*(Suspect(column, self._has_label) for column in leaks), *found]
        for suspect in suspects:
            reason = None if suspect in found else self._by_outcomes(suspect, known)
            if reason and not self._is_attribute(suspect.column):
                found[suspect] = reason
        return {suspect.name: reason for suspect, reason in found.items()}

    def _by_label(self, suspect: Suspect) -> str | None:
        if self._event is not None:
            event = self._name if self._target.binary else f"{self._name} above its floor"
            if reason := _in_funnel(suspect, self._event, event):
                return reason
        if not self._target.binary and _is_threshold_on_target(suspect, self._target.targets):
            return f"it tells high {self._name} from low almost without error"
        if suspect.is_named_as_outcome and self._goes_with_label(suspect):
            return f"by its name, and it goes with {self._name} row by row"
        return None

    def _side_funnel(self, suspects: Sequence[Suspect]) -> dict[Suspect, str]:
        """A funnel that the label only mostly follows, as a like does click, long view, play time.

        It takes all three: a flag that most positives have, a second that needs the first, and a
        measure that gives the second away. Features made from one another have no exceptions.
        """
        flags = {s: s.flag_for(self._high) for s in suspects if s.two_valued}
        for first, entered in flags.items():
            if entered is None or not Contingency.of(entered, self._high).event_mostly_has_flag:
                continue
            for second, deeper in flags.items():
                if deeper is None:
                    continue
                step = Contingency.of(deeper, entered)
                if not (step.only_flag and step.flag_needs_event):
                    continue
                funnel = [first, second, *(s for s in suspects if _has_threshold(s, deeper))]
                if len(funnel) > 2 and not any(self._is_attribute(s.column) for s in funnel):
                    names = ", ".join(suspect.name for suspect in funnel)
                    return dict.fromkeys(funnel, f"{names} form a funnel that {self._name} follows")
        return {}

    def _goes_with_label(self, suspect: Suspect) -> bool:
        flags = [suspect.flag, None if suspect.measure is None else _upper_half(suspect.measure)]
        tables = [Contingency.of(flag, self._high) for flag in flags if flag is not None]
        return any(t.evidence >= _LIKELY and not 2 / 3 < t.odds_ratio < 1.5 for t in tables)

    def _by_outcomes(self, suspect: Suspect, known: Sequence[Suspect]) -> str | None:
        """Whether it lies further down the funnel than an outcome that is already known."""
        flags = {outcome.name: outcome.flag_for(self._high) for outcome in known}
        events = {name: f for name, f in flags.items() if f is not None and f.mean() < 0.7}
        for name, event in events.items():
            if suspect.flag is not None and Contingency.of(suspect.flag, event).flag_needs_event:
                return f"it hardly ever comes without {name}"
            if _has_threshold(suspect, event):
                return f"a threshold on it gives {name} away"
        if self._target.binary:
            events = {self._name: self._target.targets, **events}
        for name, event in events.items():
            for other in known:
                if other.name != name and _goes_with_depth(suspect, event, other):
                    return f"it is rare, mostly comes with {name}, and then goes with {other.name}"
        return None

    def _is_attribute(self, column: Column) -> bool:
        """Whether it is fixed for a user or an item, as a subscriber flag is, and so is known."""
        shares = np.append(column.counts, column.blanks) / len(column.codes)
        by_chance = 1 - shares @ shares
        for ids in self._ids:
            if ids is column:
                continue
            if ids.name not in self._pairs:
                self._pairs[ids.name] = pairs_within(ids.codes)
            first, second = (column.codes[rows] for rows in self._pairs[ids.name])
            expected = by_chance * len(first)
            if expected >= _FEWEST_IDS and np.count_nonzero(first != second) <= 0.1 * expected:
                return True
        return False


def _above_floor(targets: np.ndarray) -> np.ndarray | None:
    """Where an amount such as revenue is above its least value, if many rows have that value."""
    above = targets > targets.min()
    return above if above.mean() <= 0.7 else None


def _upper_half(numbers: np.ndarray) -> np.ndarray:
    upper = numbers > np.median(numbers)
    return upper if upper.any() else numbers == numbers.max()


def _in_funnel(suspect: Suspect, event: np.ndarray, name: str) -> str | None:
    flag = suspect.flag_for(event)
    if flag is not None:
        table = Contingency.of(flag, event)
        if table.flag_needs_event:
            return f"{table.precision:.1%} of the rows that have it also have {name}"
        if table.event_needs_flag:
            return f"{table.recall:.1%} of the rows with {name} also have it"
    if _has_threshold(suspect, event):
        return f"a threshold on it gives {name} away"
    return None


def _has_threshold(suspect: Suspect, event: np.ndarray) -> bool:
    """Whether most events lie above a value that other rows hardly reach, or the reverse."""
    if suspect.measure is None:
        return False
    measure, event = suspect.measure[:: suspect.step], event[:: suspect.step]
    hits, others = np.sort(measure[event]), np.sort(measure[~event])
    if not len(hits) or not len(others):
        return False
    for cut in (np.median(hits), np.median(others)):
        missed, below = (int(np.searchsorted(side, cut, "right")) for side in (hits, others))
        above = len(others) - below
        # One exception is added each way, since few rows may well have none.
        table = Contingency(len(hits) - missed, above + 1, missed + 1, below)
        if table.odds_ratio >= 500 and table.evidence >= _CERTAIN:
            return True
    return False


def _is_threshold_on_target(suspect: Suspect, targets: np.ndarray) -> bool:
    """Whether a flag is about a threshold on the target, as a long view is on the watch time."""
    if suspect.flag is None:
        return False
    rows = np.flatnonzero(np.isfinite(targets))[:: suspect.step]
    flag, targets = suspect.flag[rows], targets[rows]
    if min(flag.sum(), (~flag).sum()) < _FEWEST_IDS:
        return False
    auc = metrics.auc(flag, targets) or 0.5
    high, low = (targets[flag], targets[~flag]) if auc > 0.5 else (targets[~flag], targets[flag])
    skewed = targets.min() >= 0 and high.std() > 3 * low.std()
    if skewed:
        high, low = np.log1p(high), np.log1p(low)
    # A feature with a large effect moves its rows away from the rest; a threshold leaves no gap.
    gaps = np.quantile(high, [0.01, 0.05]) - np.quantile(low, [0.95, 0.99])
    if gaps.min() > 0.4 * min(high.std(), low.std()):
        return False
    return max(auc, 1 - auc) >= (0.97 if skewed else 0.999)


def _goes_with_depth(suspect: Suspect, event: np.ndarray, other: Suspect) -> bool:
    """Whether a rare flag comes mostly after a click, and with the longer views, as a like does."""
    if suspect.flag is None or suspect.flag.mean() > 0.1:
        return False
    if not Contingency.of(event, suspect.flag).event_mostly_has_flag:
        return False
    if other.measure is not None:
        deep = _upper_half(other.measure[event])
    elif other.flag is not None:
        deep = other.flag[event]
    else:
        return False
    return Contingency.of(suspect.flag[event], deep).evidence >= _LIKELY
