"""Matches column names whatever their letter case and spaces, in files and tables alike."""

import unicodedata
from collections.abc import Collection, Sequence

from clickforest.runtime.errors import UserError, nearest, quoted


def fold(name: str) -> str:
    """Two names match if this makes them equal."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def locate(
    source: str, names: Sequence[str], wanted: Collection[str], optional: Collection[str] = ()
) -> dict[str, int]:
    """The position of each wanted name, and of each optional one that is there.

    An exact match wins. `source` names the file or the table in an error.
    """
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        folded.setdefault(fold(name), []).append(position)
    positions = {}
    for name in (*wanted, *optional):
        found = exact.get(name) or folded.get(fold(name), [])
        if len(found) > 1:
            raise UserError(
                f"{source}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quoted(name)}; rename one"
            )
        if found:
            positions[name] = found[0]
        elif name in wanted:
            raise UserError(f"{source} has no column {quoted(name)}; {nearest(name, names)}")
    return positions
