"""Parses lists that were printed into a cell: ['a', 'b'], (1, 2), JSON, or NumPy's [1 2]."""

import ast
import itertools
import json
import re

from clickforest.pipeline.values import missing
from clickforest.runtime import limits

OPENERS = "[({"
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(('(?:[^'\\]|\\.)*'|[^()]*)\)")
_SHAPE = re.compile(r"""\[.*\]|\(\)|[({](['"]|np\.|-?\d.*,).*[)}]""", re.DOTALL)


def looks_printed(cell: str, separator: str) -> bool:
    """`[a]|[b]` is two items that have brackets of their own."""
    return bool(_SHAPE.fullmatch(cell)) and cell[-1] + separator not in cell


def _item(text: str) -> str | None:
    if text == "..." or text[0] in OPENERS:
        raise ValueError("a nested or shortened list")
    if text[0] not in "'\"":
        return None if text in missing.IN_PRINTED_LISTS else text
    try:
        item = json.loads(text)  # joins the two halves of an escaped emoji
    except ValueError:
        item = ast.literal_eval(text)
    return str(item).encode().decode()


def parse(cell: str) -> list[str | None] | None:
    """None if it is not a whole, flat list. It stops just past the limit on a list's length."""
    found = _ITEM.finditer(_NUMPY_SCALAR.sub(r"\1", cell[1:-1]))
    try:
        return [_item(match[0]) for match in itertools.islice(found, limits.LIST_ITEMS + 1)]
    except (SyntaxError, ValueError):
        return None
