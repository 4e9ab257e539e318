"""How the log writes missing values and numbers: the job's `data.missing` and `data.decimal`."""

import numpy as np
import pyarrow.compute as pc

from clickforest.describe.columns import Column
from clickforest.describe.lists import is_named_as_list
from clickforest.describe.times import ISO
from clickforest.pipeline.values.spelling import NUMBER

_NEVER_A_VALUE = ("?", "\\N", "NULL", "null", "#N/A", "<NA>")
_MISSING_AMONG_NUMBERS = r"(?i)^(n/?a|n\.a\.|none|nil|null|nat|unknown|missing|[-.?]+|)$"
_WITH_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$"
_WITH_POINT = r"^[-+]?(\d{1,3}|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"


def missing_texts(columns: list[Column], label: Column) -> list[str]:
    """The texts that stand for no value. A word such as NA counts only among numbers or times."""
    found: set[str] = set()
    for column in columns:
        found.update(text for text in _NEVER_A_VALUE if pc.index(column.values, text).as_py() >= 0)
        if column.numbers is None and len(column.values) > 2:
            words = column.values.filter(~column.like(f"{NUMBER}|{_WITH_COMMA}|{ISO}"))
            if 0 < len(words) <= min(3, len(column.values) - 2):
                usual = pc.match_substring_regex(
                    pc.utf8_trim_whitespace(words), _MISSING_AMONG_NUMBERS
                )
                found.update(words.filter(usual).to_pylist())
    return sorted(found - set(label.examples))


def with_plain_numbers(
    columns: list[Column], separator: str | None
) -> tuple[list[Column], str | None]:
    """Rewrites numbers that have commas, and tells which mark is then the decimal one."""
    if separator is None:
        return columns, None
    pointed = any(c.numbers is not None and np.modf(c.numbers)[0].any() for c in columns)
    marks = [(",", _WITH_COMMA, "."), (".", _WITH_POINT, ",")]
    for mark, pattern, grouping in (
        marks[1:] if separator == "," or (pointed and separator != ";") else marks
    ):
        fits = [
            column.all_like(pattern) and column.like(",").any() and not is_named_as_list(column)
            for column in columns
        ]
        if any(fits):
            return [
                _plain(c, grouping) if fit else c for c, fit in zip(columns, fits, strict=True)
            ], mark
    return columns, None


def _plain(column: Column, grouping: str) -> Column:
    values = pc.replace_substring(pc.replace_substring(column.values, grouping, ""), ",", ".")
    return Column(column.name, column.stored, values, column.codes)
