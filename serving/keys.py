"""Checks a row's keys for misspelled inputs, in Python and over HTTP alike.

A row may carry more than the model reads, and an absent input is a missing value. Together these
would turn a misspelling into a wrong score that nobody sees. So two things are refused: a key that
resembles an input which the row lacks, and a row none of whose keys is an input.
"""

import difflib
import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from clickforest.pipeline.files.names import fold
from clickforest.runtime.errors import BadValue, UserError, nearest, quoted

# One wrong, lost or swapped letter in a name of four.
_LIKENESS = 0.75
# Comparing names is slow, so a request with endless invented keys gets only so many compared.
_MOST_COMPARED = 2048

Lookalikes = dict[str, list[str]]
"""Keys that are not inputs, each with the inputs that it resembles."""


class Keys:
    """In `rank`, an input that the context has is not lacking from a candidate, and vice versa."""

    def __init__(self, inputs: Iterable[str], optional: Iterable[str] = ()) -> None:
        """A row may lack the `optional` inputs without a key being taken for one of them."""
        self._ordered = list(inputs)
        self._inputs = frozenset([*self._ordered, *optional])
        self._longest = 2 * max(map(len, self._ordered), default=0) + 8
        self._resembled = functools.lru_cache(_MOST_COMPARED)(self._compare)
        self._harmless = set(self._inputs)
        """The inputs, and keys that were found to resemble none."""

    def check_row(self, row: Mapping[str, object]) -> None:
        """`check_rows` for one row, quicker for the usual one."""
        usual = type(row) is dict and self._harmless.issuperset(row)
        if not usual or (row and self._inputs.isdisjoint(row)):
            self.check_rows([row])

    def check_rows(
        self, rows: Sequence[Mapping[str, object]], context: Collection[str] = ()
    ) -> set[str]:
        """Returns all the rows' keys."""
        if set(map(type, rows)) != {dict}:
            for row in rows:
                require_mapping(row)
        keys: set[str] = set().union(*rows)
        if not self._inputs.issuperset(keys):
            lookalikes = self._lookalikes(keys)
            for index, row in enumerate(rows):
                if mistake := self._mistake(row, context, lookalikes):
                    key, reason = mistake
                    raise BadValue(key, [index], [reason])
        self._check_side("context", context, rows)
        return keys

    def check_columns(self, names: Collection[str], context: Collection[str] = ()) -> None:
        self._check_side("columns", names, [context])
        self._check_side("context", context, [names])

    def _check_side(
        self, place: str, keys: Collection[str], other_sides: Sequence[Collection[str]]
    ) -> None:
        """For a context or columns, which make a whole row with each of `other_sides`."""
        if self._inputs.issuperset(keys):
            return
        lookalikes = self._lookalikes(keys)
        for other in other_sides if lookalikes else [()]:
            if mistake := self._mistake(keys, other, lookalikes):
                key, reason = mistake
                raise UserError(f"{place}, field {quoted(key)}: {reason}")

    def _mistake(
        self, keys: Collection[str], elsewhere: Collection[str], lookalikes: Lookalikes
    ) -> tuple[str, str] | None:
        """The first key to refuse, and the reason."""
        for key in keys if lookalikes else ():
            for name in lookalikes.get(key, ()):
                # `Item` beside a context's `item` is still meant to replace it.
                is_given = name in elsewhere and _unpunctuated(name) != _unpunctuated(str(key))
                if name not in keys and not is_given:
                    return key, (
                        f"not an input; did you mean {quoted(name)}? "
                        f"If not, leave it out, or give {quoted(name)} too, even as a missing value"
                    )
        if keys and self._inputs.isdisjoint(keys):
            key = next(iter(keys))
            hint = nearest(str(key)[: self._longest], self._ordered)
            return key, f"not an input, nor is any other beside it; {hint}"
        return None

    def _lookalikes(self, keys: Collection[str]) -> Lookalikes:
        unknown = [key for key in set(keys) - self._harmless if len(str(key)) <= self._longest]
        found = {}
        for key in sorted(unknown, key=str)[:_MOST_COMPARED]:
            if names := self._resembled(str(key)):
                found[key] = names
            elif len(self._harmless) < len(self._inputs) + _MOST_COMPARED:
                self._harmless.add(key)
        return found

    def _compare(self, key: str) -> list[str]:
        """The inputs that `key` resembles. Their numbers must be equal: C27 is no typo for C2."""
        numbers = re.findall(r"\d+", key)
        peers = [name for name in self._ordered if re.findall(r"\d+", name) == numbers]
        names = {_unpunctuated(name): name for name in peers}
        close = difflib.get_close_matches(_unpunctuated(key), names, cutoff=_LIKENESS)
        return [names[match] for match in close]


def require_mapping(row: object) -> None:
    if type(row) is not dict and not isinstance(row, Mapping):
        raise UserError(f"a row is a dict of fields, not a {type(row).__name__}")


def _unpunctuated(name: str) -> str:
    return re.sub("[ _.-]", "", fold(name))
