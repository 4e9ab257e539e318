"""Converts a caller's rows (DataFrame, Arrow table, dicts) to dicts or to Arrow columns."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.lists import Set
from clickforest.pipeline.files.names import locate
from clickforest.pipeline.values.arrays import one_array
from clickforest.runtime.errors import UserError, quoted
from clickforest.serving.fields import Inputs, Row

if TYPE_CHECKING:
    import pandas

Rows = Any
"""A DataFrame, an Arrow table, a list of dicts, or a dict of equally long columns."""


def is_frame(rows: object) -> bool:
    """Without importing pandas, which another thread may be halfway through."""
    return isinstance(rows, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_table(rows: object) -> bool:
    return isinstance(rows, pa.Table | pa.RecordBatch) or is_frame(rows)


def names_of(table: Rows) -> list[str]:
    names = table.columns.tolist() if is_frame(table) else table.schema.names
    return list(map(str, names))


def as_row(row: Any) -> Any:
    """A DataFrame's row becomes a dict."""
    return row.to_dict() if getattr(row, "ndim", 0) == 1 and hasattr(row, "to_dict") else row


def as_dicts(rows: Rows, inputs: Mapping[str, Feature]) -> list[Row]:
    if isinstance(rows, Mapping):
        columns = {name: _listed(name, column, inputs.get(name)) for name, column in rows.items()}
        sizes = {len(column): name for name, column in columns.items()}
        if len(sizes) > 1:
            lengths = " and ".join(f"{quoted(name)} has {size}" for size, name in sizes.items())
            raise UserError(f"the columns differ in length: {lengths}")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise UserError(
            f"rows are a DataFrame, an Arrow table or a list of dicts, not {quoted(rows)}"
        )
    return rows if isinstance(rows, list) else list(rows)


def from_dicts(rows: Sequence[Row], inputs: Mapping[str, Feature]) -> pa.Table:
    """With a column for every key that any of the rows has."""
    names = dict.fromkeys(name for row in rows for name in row)
    features = [inputs.get(name) or Set(name=name) for name in names]
    return pa.table({f.name: f.from_python([row.get(f.name) for row in rows]) for f in features})


def _listed(name: str, column: Any, feature: Feature | None) -> Sequence[object]:
    if isinstance(column, str | bytes) or not hasattr(column, "__len__"):
        raise UserError(f"{quoted(name)} is not a column of values; `score` takes a single row")
    if isinstance(column, np.ndarray):
        # Python's own types would lose a float32's shortest digits and a datetime's unit.
        narrow = column.dtype.kind == "f" and column.itemsize < 8
        exact = column.dtype.kind != "M" and not (narrow and feature and feature.holds_ids)
        return column.tolist() if exact else list(column)
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def columns_of(table: Rows, wanted: Mapping[str, Feature]) -> dict[str, pa.Array]:
    """Raw columns. Unlike an absent key in one row, an absent column is taken for a mistake."""
    positions = locate("the table", names_of(table), wanted)
    if not is_frame(table):
        return {name: one_array(table.column(at)) for name, at in positions.items()}
    labels = table.columns.tolist()
    return {name: _from_series(table[labels[at]], wanted[name]) for name, at in positions.items()}


def present(table: Rows, names: Collection[str]) -> list[str]:
    """Those of the names that match a column."""
    return list(locate("the table", names_of(table), (), names))


def _from_series(series: "pandas.Series", feature: Feature) -> pa.Array:
    categories = getattr(series.dtype, "categories", series)
    if categories.dtype == object or hasattr(series.array, "sp_values"):
        return feature.from_python(Inputs({"": feature}).blanked(series.tolist()))
    if hasattr(categories.dtype, "closed"):  # the intervals of `pandas.cut`, as a CSV has them
        return feature.from_python(series.astype(str).where(series.notna()).tolist())
    plain = isinstance(series.dtype, np.dtype)  # pandas' wrapper of it is slow to convert
    return one_array(pa.array(series.to_numpy() if plain else series.array, from_pandas=True))
