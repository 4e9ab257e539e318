"""Guesses how the log writes missing values and numbers: `data.missing` and `data.decimal`."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from clickforest.describe.columns import Column
from clickforest.describe.lists import is_named_as_list
from clickforest.describe.times import ISO
from clickforest.pipeline.files.decimal_marks import WRITTEN_WITH, with_decimal_point
from clickforest.pipeline.values import missing
from clickforest.pipeline.values.canonical import NUMBER


def missing_texts(columns: list[Column], label: Column) -> list[str]:
    """The texts that stand for no value. A word such as NA counts only among numbers or times."""
    found: set[str] = set()
    for column in columns:
        found.update(t for t in missing.LIKELY_ANYWHERE if pc.index(column.values, t).as_py() >= 0)
        if column.numbers is None and len(column.values) > 2:
            words = column.values.filter(~column.like(f"{NUMBER}|{WRITTEN_WITH[',']}|{ISO}"))
            if len(words) <= min(3, len(column.values) - 2):
                found.update(filter(_is_marker, words.to_pylist()))
    return sorted(found - set(label.examples))


def _is_marker(word: str) -> bool:
    word = word.strip().lower()
    return word in missing.LIKELY_AMONG_NUMBERS or not word.strip("-.?")


def with_plain_numbers(
    columns: list[Column], separator: str | None
) -> tuple[list[Column], str | None]:
    """Rewrites numbers that have commas, and tells which mark is then the decimal one."""
    if separator is None:
        return columns, None
    has_points = any(c.numbers is not None and np.modf(c.numbers)[0].any() for c in columns)
    only_points = separator == "," or (has_points and separator != ";")
    for mark in "." if only_points else ",.":
        rewritten = {
            c.name: replace(c, values=with_decimal_point(pc.utf8_trim_whitespace(c.values), mark))
            for c in columns
            if c.all_like(WRITTEN_WITH[mark]) and c.like(",").any() and not is_named_as_list(c)
        }
        if rewritten:
            return [rewritten.get(column.name, column) for column in columns], mark
    return columns, None
