"""The texts that stand for a missing value: the well-known ones, and a job's `data.missing`."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.values.canonical import NUMBER

AMONG_NUMBERS = ("", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n")
"""In any letter case, these are missing where a number or a time is expected. Elsewhere NA may be
a country."""
IN_PRINTED_LISTS = ("None", "nan", "null")
"""As Python, NumPy and JSON print a missing item."""
LIKELY_ANYWHERE = ("?", "\\N", "NULL", "null", "#N/A", "<NA>")
LIKELY_AMONG_NUMBERS = (*AMONG_NUMBERS, "n.a.", "nil", "unknown", "missing")
"""These two lists are what `init` proposes for `data.missing`."""


def numbers_among(markers: Collection[str]) -> list[float]:
    """A marker such as "-1" also stands for the number, in a column that holds numbers."""
    return [float(marker) for marker in markers if re.match(NUMBER, marker)]


def with_nulls(texts: pa.Array, markers: Collection[str]) -> pa.Array:
    """The texts, with a null in place of each marker."""
    is_marker = pc.is_in(texts, pa.array(markers, texts.type))
    return pc.if_else(is_marker, None, texts)


def table_with_nulls(table: pa.Table, markers: Collection[str]) -> pa.Table:
    """`with_nulls` for each text column."""
    for at, column in enumerate(table.columns if markers else ()):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            texts = with_nulls(column.cast(pa.string()), markers)
            table = table.set_column(at, table.column_names[at], texts)
    return table
