"""Fourth stage: clean columns into shards of records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.events.stale import stale_rows
from clickforest.pipeline.features.base import Columns
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS
from clickforest.pipeline.prepare.plan import (
    GROUP,
    LABEL,
    ROW,
    TIME,
    WEIGHT,
    Plan,
    Spill,
    training_rows,
    uniform,
)
from clickforest.pipeline.stored import probe, records
from clickforest.runtime import storage


class Shard(NamedTuple):
    split: str
    blocks: np.ndarray
    """Its lines of `Records.index`."""
    means: np.ndarray
    """Each block's mean label."""
    sums: np.ndarray
    """Of the weight, and of the weighted label and squared label."""


class Written(NamedTuple):
    """What was made of one spill."""

    shards: list[Shard]
    probe: np.ndarray
    probe_live: pa.Table | None
    """Those rows' counters and histories."""


def examples_of(encoded: Encoded, label: Label, outcomes: Columns) -> records.Examples:
    """`outcomes` has the columns of `parse.outcomes`."""
    weight, group = (outcomes[name].to_numpy() for name in (WEIGHT, GROUP))
    return records.Examples(encoded, label.encode(outcomes[LABEL]), weight, group)


def write(
    shared: tuple[Sequence[tuple[Plan, Schema]], np.ndarray], task: tuple[int, int]
) -> Written:
    """`shared` has each records folder's plan and schema, and the number of rows in each split.

    The task is a folder's place among those, and a spill's among the plan's.
    """
    (folders, split_rows), (folder, place) = shared, task
    plan, schema = folders[folder]
    spill = plan.spills[place]
    names = [name for name, feature in schema.inputs.items() if not feature.is_live]
    names += [LABEL, WEIGHT, GROUP, ROW, *([TIME] if plan.log.time else [])]
    columns, splits = plan.read(spill, names), plan.splits(spill)
    train, places = training_rows(spill, splits, plan.refit), np.arange(spill.rows)
    live = plan.read_live(spill) if plan.log.keys() else {}
    if live and spill.source == "train":  # the stale rows follow the others a second time
        stale = stale_rows(columns[TIME].to_numpy())
        columns = {name: column.take(np.append(places, stale)) for name, column in columns.items()}
        places[stale] = spill.rows + np.arange(len(stale))
    examples = examples_of(schema.encode(columns | live), plan.label, columns)
    if plan.log.negative_rate < 1:
        train &= (examples.label[places] > 0) | (uniform(spill, 2) < plan.log.negative_rate)
    shuffled = places[train][np.argsort(uniform(spill, 3)[train])]
    # A refit's valid split repeats the rows that were split off, for the calibration.
    repeats = plan.refit and spill.source == "train"
    held_out = [splits > 0] if repeats else [splits == 1, splits == 2]
    shards = [
        _write_shard(plan, spill, split, examples.take(rows))
        for split, rows in zip(SPLITS, [shuffled, *map(np.flatnonzero, held_out)], strict=False)
        if len(rows)
    ]
    chosen = np.flatnonzero(uniform(spill, 4) * split_rows[splits] < probe.ROWS_PER_SPLIT)
    probe_live = pa.table(live).take(chosen) if live else None
    return Written(shards, _probe(spill, columns, splits, examples.label, chosen), probe_live)


def _write_shard(plan: Plan, spill: Spill, split: str, examples: records.Examples) -> Shard:
    blocks, means, offset = [], [], 0
    with storage.create(f"{plan.shards}/{records.shard_name(split, spill.number)}") as file:
        for start in range(0, examples.rows, records.BLOCK_ROWS):
            block = examples.take(slice(start, start + records.BLOCK_ROWS))
            record = records.pack(block)
            file.write(record)
            blocks.append((spill.number, offset, len(record), block.rows))
            means.append(block.label.mean(dtype=np.float64))
            offset += len(record)
    weight, y = examples.weight.astype(np.float64), examples.label.astype(np.float64)
    sums = np.array([weight.sum(), (weight * y).sum(), (weight * y * y).sum()])
    return Shard(split, np.array(blocks, np.int64), np.array(means), sums)


def _probe(
    spill: Spill, columns: Columns, splits: np.ndarray, label: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    rows = np.zeros(len(chosen), probe.PROBE)
    rows["file"] = spill.file
    rows["row"] = columns[ROW].to_numpy()[chosen].astype(np.int64) + spill.file_row
    rows["split"] = splits[chosen]
    rows["label"] = label[chosen]
    if TIME in columns:
        rows["time"] = columns[TIME].to_numpy()[chosen]
    return rows
