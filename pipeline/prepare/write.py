"""Third stage: clean columns into shards of records."""

from typing import NamedTuple

import numpy as np

from clickforest.pipeline import storage
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features.base import Columns
from clickforest.pipeline.label import Label
from clickforest.pipeline.log import SPLITS
from clickforest.pipeline.prepare.plan import GROUP, LABEL, WEIGHT, Plan, Spill, uniform
from clickforest.pipeline.stored import records


class Shard(NamedTuple):
    split: str
    blocks: np.ndarray
    """Its lines of `Records.index`."""
    sums: np.ndarray
    """Of the weight, and of the weighted label and squared label."""


def examples_of(encoded: Encoded, label: Label, outcomes: Columns) -> records.Examples:
    """`outcomes` has the columns of `parse.outcomes`."""
    weight, group = (outcomes[name].to_numpy() for name in (WEIGHT, GROUP))
    return records.Examples(encoded, label.encode(outcomes[LABEL]), weight, group)


def write(shared: tuple[Plan, Schema], spill: Spill) -> list[Shard]:
    plan, schema = shared
    columns = plan.read(spill, [*schema.inputs, LABEL, WEIGHT, GROUP])
    examples = examples_of(schema.encode(columns), plan.label, columns)
    label, splits, shards = examples.label, plan.splits(spill), []
    for number, split in enumerate(SPLITS):
        rows = np.flatnonzero(splits == number)
        if split == "train":
            if plan.log.negative_rate < 1:
                rows = rows[((label > 0) | (uniform(spill, 2) < plan.log.negative_rate))[rows]]
            rows = rows[np.argsort(uniform(spill, 3)[rows])]
        if not len(rows):
            continue
        chosen, blocks = examples.take(rows), []
        with storage.create(f"{plan.scratch}/{records.shard_name(split, spill.number)}") as file:
            offset = 0
            for start in range(0, len(rows), records.BLOCK_ROWS):
                block = chosen.take(slice(start, start + records.BLOCK_ROWS))
                file.write(record := records.pack(block))
                blocks.append((spill.number, offset, len(record), block.rows))
                offset += len(record)
        weight, y = chosen.weight.astype(np.float64), chosen.label.astype(np.float64)
        sums = np.array([weight.sum(), (weight * y).sum(), (weight * y * y).sum()])
        shards.append(Shard(split, np.array(blocks, np.int64), sums))
    return shards
