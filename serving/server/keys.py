"""Which keys a row may have.

A row may carry more than the model reads, and an absent input is a missing value. Together these
would turn a misspelling into a wrong score that nobody sees, so the likely ones are refused.
"""

import difflib
import functools
import re
from collections.abc import Collection, Iterable, Sequence

from clickforest.pipeline.errors import UserError, nearest, quoted

# One wrong, lost or swapped letter in a name of four.
_LIKENESS = 0.75
# Comparing names is slow, so a request with endless invented keys gets only so many compared.
_MOST_COMPARED = 2048


class Keys:
    def __init__(self, inputs: Iterable[str]) -> None:
        self._ordered = list(inputs)
        self._inputs = frozenset(self._ordered)
        self._longest = 2 * max(map(len, self._ordered), default=0) + 8
        self._resembled = functools.lru_cache(_MOST_COMPARED)(self._compare)

    def check_rows(self, rows: Sequence[Collection[str]], shared: Collection[str] = ()) -> None:
        """`shared` are the keys that every row gets from its context."""
        if all(map(self._inputs.issuperset, rows)):
            return
        strangers = set().union(*rows) - self._inputs
        suspects = self._suspects(strangers)
        for index, row in enumerate(rows):
            if suspects or self._inputs.isdisjoint(row):
                self._refuse(f"row {index}", row, shared, suspects)

    def check(self, place: str, keys: Collection[str], shared: Collection[str] = ()) -> None:
        if not self._inputs.issuperset(keys):
            self._refuse(place, keys, shared, self._suspects(set(keys) - self._inputs))

    def _suspects(self, strangers: set[str]) -> dict[str, list[str]]:
        short = sorted(key for key in strangers if len(key) <= self._longest)[:_MOST_COMPARED]
        return {key: names for key in short if (names := self._resembled(key))}

    def _refuse(
        self,
        place: str,
        keys: Collection[str],
        shared: Collection[str],
        suspects: dict[str, list[str]],
    ) -> None:
        for key in keys:
            for name in suspects.get(key, ()):
                if name not in keys and name not in shared:
                    raise UserError(
                        f"{place}, field {quoted(key)}: not an input; did you mean {quoted(name)}? "
                        f"If not, leave it out, or send {quoted(name)} too, even as null"
                    )
        if keys and self._inputs.isdisjoint(keys):
            key = next(iter(keys))
            raise UserError(
                f"{place}, field {quoted(key)}: not an input, nor is any other beside it; "
                + nearest(key[: self._longest], self._ordered)
            )

    def _compare(self, key: str) -> list[str]:
        """The inputs that `key` looks like, if it does not just count on: C27 is no slip for C2."""
        numbers = re.findall(r"\d+", key)
        peers = {_bare(name): name for name in self._ordered if re.findall(r"\d+", name) == numbers}
        return [peers[n] for n in difflib.get_close_matches(_bare(key), peers, cutoff=_LIKENESS)]


def _bare(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())
