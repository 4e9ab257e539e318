"""First stage: files into pieces, and each piece into clean columns."""

import os
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline import files
from clickforest.pipeline.encoding import schema
from clickforest.pipeline.events import feed
from clickforest.pipeline.events.side_tables import SideTables
from clickforest.pipeline.files import rejects
from clickforest.pipeline.log import Log
from clickforest.pipeline.prepare.plan import (
    GROUP,
    HASH,
    ROW,
    SESSION,
    TIME,
    WEIGHT,
    Plan,
    key_column,
    label_column,
    time_column,
)
from clickforest.pipeline.stored.learned import row_hashes
from clickforest.pipeline.values import cells, images
from clickforest.pipeline.values.arrays import buffers, distinct, raw_columns
from clickforest.pipeline.values.tokens import fingerprints, scrambled

_MOST_LABELS = 100


class Parsed(NamedTuple):
    rows: int
    rows_read: int
    """With those that were then rejected for a value."""
    rejects: list[rejects.Reject]
    labels: dict[tuple[str, str], tuple[int, int]]
    """By a click label's column and word: its count and first row."""
    sizes: dict[str, int]
    """About the most distinct tokens that each column may have."""
    images: dict[str, dict[str, str]]
    bounds: np.ndarray
    digest: int
    """A sum of hashes of whole rows."""
    times: np.ndarray
    """Their outline, for a job with counters, histories or tables with times."""


def cut(plan: Plan, numbered: tuple[int, str]) -> list[files.Piece]:
    number, path = numbered
    log, scratch = plan.log, f"{plan.scratch}/text-{number}"
    return files.cut(path, log.data, log.columns(), scratch, log.joined_columns())


def weights_and_groups(
    raw: dict[str, pa.Array], weight: str | None, group: str | None
) -> tuple[np.ndarray, np.ndarray]:
    rows = len(next(iter(raw.values())))
    weights, groups = np.ones(rows), np.zeros(rows, np.int64)
    if weight:
        weights = cells.weights(weight, raw[weight])
    if group:
        values, index = distinct(cells.ids(group, raw[group]))
        groups = fingerprints(*buffers(values)).view(np.int64)[index]
    return weights.astype(np.float32), groups


def _clean(plan: Plan, table: pa.Table) -> dict[str, pa.Array]:
    log = plan.log
    raw = raw_columns(files.encode_repeats(table, table.column_names))
    columns = {}
    if clock := log.clock:
        seconds = clock.moments(raw[clock.name])
        cells.refuse(clock.name, raw[clock.name], ~np.isfinite(seconds), "is no time to split by")
        columns[TIME] = pa.array(seconds)
    joined = raw
    if plan.events and (joiner := plan.joiner):
        joined = joiner.joined(raw, SideTables(plan.events.tables), joiner.times(raw))
        for feature, keys in zip(joiner.live, joiner.keys(joined), strict=True):
            columns[key_column(feature.name)] = pa.array(keys)
    from_cells = [feature for feature in log.features.values() if not feature.is_live]
    columns |= schema.clean(from_cells, joined)
    for label in plan.labels:
        columns[label_column(label)] = label.clean(raw[label.column])
        if label.time and clock:
            converted = cells.blanked(raw[label.time], log.data.missing)
            columns[time_column(label)] = clock.model_copy(update={"name": label.time}).clean(
                converted
            )
    weights, groups = weights_and_groups(raw, log.weight, log.group or log.session)
    columns |= {WEIGHT: pa.array(weights), GROUP: pa.array(groups)}
    if log.session:
        values, index = distinct(cells.ids(log.session, raw[log.session]))
        columns[SESSION] = pa.array(fingerprints(*buffers(values))[index])
    columns[HASH] = pa.array(row_hashes(raw, plan.identity))
    return columns


def read(log: Log, piece: files.Piece) -> files.ParsedRows:
    return files.read(piece, log.data, log.columns(), log.number_columns(), log.joined_columns())


def parse(plan: Plan, numbered: tuple[int, files.Piece]) -> Parsed:
    (number, piece), log = numbered, plan.log

    def clean(table: pa.Table) -> tuple[dict[str, pa.Array], dict[str, dict[str, str]]]:
        columns = _clean(plan, table)
        folder = log.data.images or os.path.dirname(piece.path)
        named = [name for name, feature in log.features.items() if feature.holds_images]
        return columns, {n: images.check_column(n, columns[n], folder, plan.scratch) for n in named}

    rows = read(log, piece)
    (columns, pictures), kept, bad = rejects.sift(rows, clean, log.data.max_bad_rows)
    columns[ROW] = pa.array(kept, pa.int32())
    labels = {}
    for label in (label for label in plan.labels if label.task == "click"):
        words = columns[label_column(label)]
        found, first, counts = np.unique(words.indices, return_index=True, return_counts=True)
        for i in np.argsort(-counts, kind="stable")[:_MOST_LABELS]:
            word = words.dictionary[found[i]].as_py()
            labels[label.column, word] = (int(counts[i]), int(kept[first[i]]))
    columns = raw_columns(files.encode_repeats(pa.table(columns), list(columns)))
    sizes = {name: _size(column) for name, column in columns.items()}
    bounds = plan.write(number, columns)
    others = [name for name in log.columns() if name not in plan.identity]
    rest = row_hashes(raw_columns(rows.table.select(others).take(kept)), others)
    digest = int(scrambled(columns[HASH].to_numpy() + rest).sum())
    times = np.zeros(0)
    if plan.events and (log.keys() or any(join.time for join in log.joins)):
        times = feed.outline(columns[TIME].to_numpy(), plan.events.rules.quiet)
    counted = len(kept), rows.table.num_rows
    return Parsed(*counted, bad, labels, sizes, pictures, bounds, digest, times)


def _size(column: pa.Array) -> int:
    if pa.types.is_large_list(column.type):
        return len(column.values) // 4
    return len(column.dictionary if pa.types.is_dictionary(column.type) else column)
