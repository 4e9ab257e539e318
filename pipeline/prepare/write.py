"""Fourth stage: clean columns into shards of records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.events.stale import stale_rows
from clickforest.pipeline.features.base import Columns
from clickforest.pipeline.label_set import NO_PARENT, LabelSet
from clickforest.pipeline.log import SPLITS
from clickforest.pipeline.prepare import labels
from clickforest.pipeline.prepare.plan import (
    GROUP,
    ROW,
    TIME,
    Plan,
    Spill,
    training_rows,
    uniform,
)
from clickforest.pipeline.stored import probe, records
from clickforest.pipeline.values.arrays import as_lists
from clickforest.runtime import storage


class Shard(NamedTuple):
    split: str
    blocks: np.ndarray
    """Its lines of `Records.index`."""
    means: np.ndarray
    """Each block's mean label."""
    sums: np.ndarray
    """[labels, 2, 4]: over the rows that have the label, and over those whose parent happened,
    their number, weight, weighted label and weighted squared label."""


class Written(NamedTuple):
    """What was made of one spill."""

    shards: list[Shard]
    probe: np.ndarray
    probe_columns: pa.Table | None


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
    names += [*labels.columns_of(plan), GROUP, ROW, *([TIME] if plan.log.time else [])]
    columns, splits = plan.read(spill, names), plan.splits(spill)
    train, places = training_rows(spill, splits, plan.refit), np.arange(spill.rows)
    live = plan.read_live(spill) if plan.log.keys() else {}
    if live and spill.source == "train":  # the stale rows follow the others a second time
        stale = stale_rows(columns[TIME].to_numpy())
        columns = {name: column.take(np.append(places, stale)) for name, column in columns.items()}
        places[stale] = spill.rows + np.arange(len(stale))
    targets = labels.targets_of(LabelSet(plan.labels), columns)
    weights = labels.weights_of(plan, spill, targets, columns)
    examples = records.Examples(
        schema.encode(columns | live), targets, weights, columns[GROUP].to_numpy()
    )
    if plan.log.negative_rate < 1:
        train &= (targets[places, 0] != 0) | (uniform(spill, 2) < plan.log.negative_rate)
    shuffled = places[train][np.argsort(uniform(spill, 3)[train])]
    # A refit's valid split repeats the rows that were split off, for the calibration.
    repeats = plan.refit and spill.source == "train"
    held_out = [splits > 0] if repeats else [splits == 1, splits == 2]
    parts = [examples.take(rows) for rows in (shuffled, *map(np.flatnonzero, held_out))]
    if plan.log.labels:  # no one offset of the logit would suit every label
        parts[0].weight[parts[0].label[:, 0] == 0] /= plan.log.negative_rate
    shards = [
        _write_shard(plan, spill, s, own) for s, own in zip(SPLITS, parts, strict=False) if own.rows
    ]
    chosen = np.flatnonzero(uniform(spill, 4) * split_rows[splits] < probe.ROWS_PER_SPLIT)
    more = live | ({probe.WEIGHTS: as_lists(weights)} if plan.log.labels else {})
    probe_columns = pa.table(more).take(chosen) if more else None
    return Written(shards, _probe(spill, columns, splits, targets[:, 0], chosen), probe_columns)


def _write_shard(plan: Plan, spill: Spill, split: str, examples: records.Examples) -> Shard:
    blocks, means, offset = [], [], 0
    with storage.create(f"{plan.shards}/{records.shard_name(split, spill.number)}") as file:
        for start in range(0, examples.rows, records.BLOCK_ROWS):
            block = examples.take(slice(start, start + records.BLOCK_ROWS))
            record = records.pack(block)
            file.write(record)
            blocks.append((spill.number, offset, len(record), block.rows))
            means.append(np.nan_to_num(block.label[:, 0]).mean(dtype=np.float64))
            offset += len(record)
    sums = [
        [_sums(records.selected(examples, number, own)) for own in (NO_PARENT, parent)]
        for number, parent in enumerate(LabelSet(plan.labels).parents)
    ]
    return Shard(split, np.array(blocks, np.int64), np.array(means), np.array(sums))


def _sums(examples: records.Examples) -> list[float]:
    weight, y = examples.weight.astype(np.float64), examples.label.astype(np.float64)
    return [examples.rows, weight.sum(), (weight * y).sum(), (weight * y * y).sum()]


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
