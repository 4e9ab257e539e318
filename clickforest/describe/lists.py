"""Detects columns with several items in a cell: sets, histories and vectors."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.describe.columns import LIST_MARK, Column, Guess
from clickforest.pipeline.values.arrays import is_list
from clickforest.pipeline.values.canonical import NUMBER

_SEPARATORS = "|;^,\x01\x02 "
_HISTORY = {"history", "hist", "sequence", "seq", "recent", "previous", "prev", "past", "last"}
_HISTORY |= {"clicked", "viewed", "bought", "purchased", "watched", "behavior", "behaviors"}
_LIST = _HISTORY | {"tags", "list", "ids", "genres", "keywords", "categories", "items", "interests"}


def is_named_as_list(column: Column) -> bool:
    return bool(_LIST.intersection(column.words))


def as_list(column: Column) -> Guess | None:
    separator = LIST_MARK if is_list(column.stored) else _separator(column)
    if separator is None:
        return None
    options = {} if is_list(column.stored) else {"separator": separator}
    items = _items(column, separator)
    if all(re.match(NUMBER, item) for item in items) and any(float(item) % 1 > 0 for item in items):
        sizes = {
            len(re.findall(rf"[^\s\[\]{re.escape(separator)}]+", cell))
            for cell in column.examples[:200]
        } - {0}
        if len(sizes) > 1:
            return Guess(None, "lists of numbers, but not all of one length as vectors are")
        return Guess("vector", "numbers, used as they are", {"size": sizes.pop(), **options})
    longest = pc.max(pc.count_substring(column.values, separator)).as_py() + 1
    kind = "sequence" if _HISTORY.intersection(column.words) else "set"
    return Guess(kind, f"up to {longest:,} items", options)


def with_candidate(column: Column, guess: Guess, ids: Sequence[Column]) -> Guess:
    """Makes a history of a list whose items are the values of an id column."""
    items = set(_items(column, str(guess.options.get("separator", LIST_MARK))))
    listed = pa.array(sorted(items), pa.string())
    numeric = all(item.isdigit() for item in items)
    scores = {}
    for other in ids:
        shared = pc.is_in(other.values, listed).to_numpy(zero_copy_only=False)
        # Both ways, since the ids 1 to 50 lie within any wider range of ids.
        found, covered = shared.sum() / len(items), other.counts[shared].sum() / other.filled
        named_alike = bool(_stems(column) & _stems(other))
        plausible = named_alike or guess.kind == "sequence" or not numeric or len(items) > 200
        least_found, least_covered = (0.2, 0.05) if named_alike else (0.5, 0.3)
        if plausible and found > least_found and covered > least_covered:
            scores[other.name] = found * covered + named_alike
    if not scores:
        return guess
    options = {"of": max(scores, key=scores.__getitem__), **guess.options}
    return replace(guess, kind="sequence", note=f"{guess.note}, oldest first", options=options)


def _stems(column: Column) -> set[str]:
    return {word[:4] for word in column.words if word not in ("id", "ids", "column", "user")}


def _items(column: Column, separator: str) -> list[str]:
    cells = (cell[:2000].split(separator, 50)[:50] for cell in column.examples)
    items = (item.strip(" []'\"") for cell in cells for item in cell)
    return list(filter(None, items))


def _separator(column: Column) -> str | None:
    cells, named = column.examples, is_named_as_list(column)
    if column.all_like(r"^\[[^\[\]{}]*\]$"):  # A list as Python or NumPy prints it.
        return "," if any("," in cell for cell in cells) else " "
    for separator in _SEPARATORS:
        if sum(separator in cell for cell in cells) < max(1, len(cells) / (100 if named else 10)):
            continue
        items = _items(column, separator)
        if not items:
            continue
        coded = np.mean([bool(re.fullmatch(r"\S*\d\S*", item)) for item in items]) > 0.9
        spaced = np.mean([" " in item for item in items]) > 0.3
        repeating = len(set(items)) < 0.5 * len(items)
        # Prose has spaces and commas too, but its parts are neither codes nor single words.
        if coded or named:
            return separator
        if repeating and separator != " " and (separator == "|" or not spaced):
            return separator
    return None
