"""Finds wanted columns among a file's, whatever their letter case."""

import unicodedata
from collections.abc import Sequence

from clickforest.runtime.errors import UserError, nearest, quoted


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def locate(
    path: str, names: Sequence[str], wanted: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, int]:
    """The position of each wanted name, and of each optional one that is there."""
    by_fold: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_fold.setdefault(fold(name), []).append(position)
    positions = {}
    for name in (*wanted, *optional):
        alike = by_fold.get(fold(name), [])
        found = [position for position in alike if names[position] == name] or alike
        if len(found) > 1:
            raise UserError(
                f"{path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quoted(name)}; rename one"
            )
        if found:
            positions[name] = found[0]
        elif name in wanted:
            raise UserError(f"{path} has no column {quoted(name)}; {nearest(name, names)}")
    return positions
