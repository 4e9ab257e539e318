"""Proposes counters and a history for a log with times."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from clickforest.describe.columns import Column, Guess, pairs_within
from clickforest.describe.entities import is_user
from clickforest.pipeline.files.names import fold

_MANY_VALUES = 50  # an id with fewer is learned well without a counter
_MOST_SINGLES, _MOST_WITH_USER, _MOST_WITH_ITEM = 4, 3, 1
_LEAST_REPEATS = 0.05  # of the rows
_NEARLY_ALWAYS = 0.95


def propose(
    ids: Sequence[Column], own: Collection[str], taken: Collection[str]
) -> dict[str, Guess]:
    """`own` are the log's columns, as against its tables'. `taken` are all columns' names."""
    proposed, names = {}, set(map(fold, taken))
    for stem, guess in _features(ids, own):
        while fold(stem) in names:
            stem += "_"
        names.add(fold(stem))
        proposed[stem] = guess
    return proposed


def _features(ids: Sequence[Column], own: Collection[str]) -> Iterator[tuple[str, Guess]]:
    # The log's own ids first, then by how many values they have.
    ids = sorted(
        ids, key=lambda column: (column.name not in own, column.blanks > 0, -len(column.values))
    )
    user = next(filter(is_user, ids), None)
    others = [c for c in ids if c is not user and not (user and _decides(user, c))]
    many = [c for c in others if len(c.values) >= _MANY_VALUES and _repeats([c])]
    item = many[0] if many and many[0].name in own else None
    keys = [[column] for column in ([user] if user else []) + many[:_MOST_SINGLES]]
    if user:
        varied = [c for c in others if _is_varied(c) and _repeats([user, c])]
        keys += [[user, column] for column in varied[:_MOST_WITH_USER]]
    if item:
        context = [c for c in ids if c.name in own and len(c.values) < _MANY_VALUES]
        context = [c for c in context if _is_varied(c) and not _decides(item, c)]
        keys += [[column, item] for column in context[:_MOST_WITH_ITEM]]
    for key in keys:
        by = [column.name for column in key]
        note = "how often it was shown before, and its rate"
        yield (
            "_".join([*by, "counts"]),
            Guess("counter", note, {"by": by[0] if len(by) == 1 else by}),
        )
    if user and item:
        options = {"of": item.name, "by": user.name}
        yield f"{item.name}_history", Guess("history", "the latest positive events", options)


def _decides(first: Column, second: Column) -> bool:
    """Whether rows that share the first id share the second, as a user's share a country."""
    a, b = pairs_within(first.codes)
    return bool(len(a) and np.mean(second.codes[a] == second.codes[b]) > _NEARLY_ALWAYS)


def _is_varied(column: Column) -> bool:
    return column.counts.max(initial=0) < _NEARLY_ALWAYS * column.filled


def _repeats(key: Sequence[Column]) -> bool:
    """Whether enough rows have a key that another row has."""
    codes = np.zeros(len(key[0].codes), np.int64)
    for column in key:
        codes = codes * len(column.values) + column.codes
    codes = codes[np.all([column.codes >= 0 for column in key], axis=0)]
    return len(codes) - len(np.unique(codes)) >= _LEAST_REPEATS * len(key[0].codes)
