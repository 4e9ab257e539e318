"""A bounded sample of a log: its first rows or, if it is sorted by label, rows from all over."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from clickforest.describe import thinning
from clickforest.describe.columns import Column
from clickforest.pipeline.files import FileOptions, ParsedRows, expand, scan
from clickforest.pipeline.files.delimited import Delimited
from clickforest.pipeline.files.formats import recognise
from clickforest.pipeline.files.header import NoHeader
from clickforest.pipeline.files.names import locate
from clickforest.pipeline.files.rows import Reject
from clickforest.pipeline.values.canonical import NUMBER
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError, quoted

if TYPE_CHECKING:
    import pandas

_ROWS = 300_000
_CELLS = 4_000_000
_PIECE_BYTES = 4 << 20
_BYTES = 32 << 20
_FILES, _FILES_IF_SORTED = 20, 200


@dataclass
class Sample:
    label: Column
    columns: list[Column]
    whole: bool
    """Whether these are all the rows of the log."""
    data: dict[str, object] = field(default_factory=dict)
    """The job's `data` section."""
    folder: str = "."
    """Where the paths of images start."""
    separator: str | None = None
    duplicate_names: list[str] = field(default_factory=list)
    """Names that several columns share."""
    rejected: list[Reject] = field(default_factory=list)
    sorted_by_label: bool = False


def from_files(source: str, label: str, columns: Sequence[str] | None, encoding: str) -> Sample:
    source = source if storage.is_remote(source) else os.path.abspath(source)
    paths = expand([source])
    options = FileOptions(columns=list(columns) if columns else None, encoding=encoding)
    if re.fullmatch(r"-?\d+", label):
        label, options = _label_by_position(paths[0], label, options)
    try:
        file = recognise(paths[0], options, [label])
    except NoHeader as error:
        raise UserError(f"{error}, or give the label's position, counted from 1") from None
    label = file.names[locate(paths[0], file.names, [label])[label]]
    repeats = Counter(file.names)
    names = [name for name in file.names if repeats[name] == 1]

    batches, whole = _first_batches(paths, options, names)
    sample = _sample(source, [batch.table for batch in batches], label, whole)
    if sample.sorted_by_label and not whole:
        places = np.unique(np.linspace(0, len(paths) - 1, _FILES_IF_SORTED).round().astype(int))
        tables = (batch.table for batch in _batches([paths[at] for at in places], options, names))
        kept = thinning.thinned(tables, _most_rows(len(names)), _BYTES)
        sample = replace(_sample(source, kept, label, whole), sorted_by_label=True)
    sample.data = {"train": source, **options.model_dump(exclude_defaults=True)}
    sample.folder = os.path.dirname(paths[0])
    sample.separator = file.dialect.separator if isinstance(file, Delimited) else None
    sample.duplicate_names = [name for name, count in repeats.items() if count > 1]
    sample.rejected = [bad for batch in batches for bad in batch.rejected]
    return sample


def _first_batches(
    paths: list[str], options: FileOptions, names: list[str]
) -> tuple[list[ParsedRows], bool]:
    """And whether they are all."""
    batches: list[ParsedRows] = []
    rows = size = 0
    whole = len(paths) <= _FILES
    for batch in _batches(paths[:_FILES], options, names):
        if size >= _BYTES or rows >= _most_rows(len(names)) or len(batches) > 2 * _FILES:
            whole = False
            break
        batches.append(batch)
        rows, size = rows + len(batch.table), size + batch.table.nbytes
    return batches, whole


def of_side_table(source: str, encoding: str) -> Sample:
    """It has no label, so its first column stands there too."""
    source = source if storage.is_remote(source) else os.path.abspath(source)
    paths, options = expand([source]), FileOptions(encoding=encoding)
    repeats = Counter(recognise(paths[0], options, ()).names)
    names = [name for name, count in repeats.items() if count == 1]
    batches, whole = _first_batches(paths, options, names)
    sample = _sample(source, [batch.table for batch in batches], names[0], whole)
    sample.columns.insert(0, sample.label)
    sample.data = {"path": source, **options.model_dump(exclude_defaults=True)}
    sample.folder = os.path.dirname(paths[0])
    return sample


def from_table(
    table: "pa.Table | pandas.DataFrame", label: str, columns: Sequence[str] | None
) -> Sample:
    most = _most_rows(table.shape[1])
    whole = len(table) <= most
    if columns and len(columns) != table.shape[1]:
        raise UserError(f"{len(columns)} names were given for {table.shape[1]} columns")
    own = table.column_names if isinstance(table, pa.Table) else map(str, table.columns)
    names = list(columns or own)
    label = names[locate("the table", names, [label, *names])[label]]

    def sampled(rows: np.ndarray) -> Sample:
        taken = table.take(rows)
        if not isinstance(taken, pa.Table):
            taken = pa.Table.from_arrays([_arrow(series) for _, series in taken.items()], names)
        return _sample("the table", [taken.rename_columns(names)], label, whole)

    sample = sampled(np.arange(min(most, len(table))))
    if sample.sorted_by_label and not whole:
        kept = thinning.thinned([pa.table({"row": np.arange(len(table))})], most, _BYTES)
        return replace(sampled(pa.concat_tables(kept)["row"].to_numpy()), sorted_by_label=True)
    return sample


def _most_rows(width: int) -> int:
    return min(_ROWS, max(1000, _CELLS // max(1, width)))


def _batches(paths: list[str], options: FileOptions, names: list[str]) -> Iterator[ParsedRows]:
    for path in paths:
        yield from scan(path, options, names, size=_PIECE_BYTES)


def _arrow(series: "pandas.Series") -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Objects of several types.
        return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _sample(source: str, tables: list[pa.Table], label: str, whole: bool) -> Sample:
    if not any(map(len, tables)):
        raise UserError(f"{source} has no rows")
    columns = {
        name: Column.of(name, [chunk for table in tables for chunk in table[name].chunks])
        for name in tables[0].column_names
    }
    target = columns.pop(label)
    return Sample(target, list(columns.values()), whole, sorted_by_label=_is_sorted(target))


def _is_sorted(label: Column) -> bool:
    """Whether the label only rises or falls, or changes far less often than by chance."""
    codes = label.codes[label.codes >= 0]
    if len(label.values) < 2:
        return True
    if label.numbers is not None:
        numbers = label.numbers[codes]
        if (numbers[1:] >= numbers[:-1]).all() or (numbers[1:] <= numbers[:-1]).all():
            return True
    by_chance = len(codes) * (1 - ((label.counts / len(codes)) ** 2).sum())
    return bool(np.count_nonzero(np.diff(codes)) <= max(1, 0.02 * by_chance))


def _label_by_position(path: str, label: str, options: FileOptions) -> tuple[str, FileOptions]:
    """The label's name, and options with made-up names if the file has none."""
    file = recognise(path, options, ())
    names, position = list(file.names), int(label)
    named = bool(options.columns) or not isinstance(file, Delimited)
    # pandas heads the columns of an array with 0, 1, 2 and so on.
    filled = [name for name in names if name]
    counted = len(names) > 2 and filled == [str(n) for n in range(len(names) - (not names[0]))]
    if (named or counted) and label in names:
        return label, options
    if not 1 <= abs(position) <= len(names):
        raise UserError(
            f"{path} has {len(names)} columns, so the label cannot be number {quoted(position)}; "
            "count from 1, or back from -1"
        )
    at = position - 1 if position > 0 else position
    if named or counted:
        return names[at], options
    made_up = [f"column_{number + 1}" for number in range(len(names))]
    made_up[at] = "label"
    headless = options.model_copy(update={"columns": made_up})
    first = next(scan(path, headless, ["label"], size=_PIECE_BYTES)).table["label"].to_pylist()
    if names[at] and not re.match(NUMBER, names[at]) and first.count(names[at]) < 2:
        return names[at], options  # A word that no other row has is a header after all.
    return "label", headless
