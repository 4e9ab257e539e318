"""Third stage: vocabularies and statistics, from the training rows alone.

Results are exact, and do not depend on the number of workers or on how files were cut.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.base import Vocabulary
from clickforest.pipeline.prepare.plan import Plan, uniform
from clickforest.pipeline.values.arrays import buffers, distinct
from clickforest.pipeline.values.tokens import fingerprints

SAMPLE_VALUES = 500_000
TOKENS_PER_TASK = 8_000_000
_MERGE_AT = 500_000
_COUNTS = pa.schema([("token", pa.large_string()), ("count", pa.int64())])


class Count(NamedTuple):
    """Counts the tokens of a vocabulary whose hash leaves `part` when divided by `parts`."""

    name: str
    limits: Vocabulary
    part: int
    parts: int


def sample(plan: Plan, name: str, width: int = 1) -> pa.Array:
    """A column on a random sample of the training rows."""
    share = max(SAMPLE_VALUES // width, 1000) / plan.source_rows
    parts = []
    for spill in plan.source_spills:
        chosen = (uniform(spill, 1) < share) & plan.training_rows(spill)
        parts.append(plan.read(spill, [name])[name].filter(chosen))
    return pa.concat_arrays(parts)


def _partial_counts(plan: Plan, task: Count) -> Iterator[pa.Table]:
    sources = [feature for feature in plan.log.features.values() if feature.feeds(task.name)]
    # A picture is an input like any other, so those of valid and test rows are kept too.
    everywhere = sources[0].holds_images
    for spill in plan.spills:
        train = plan.training_rows(spill) | everywhere
        if not train.any():
            continue
        columns = plan.read(spill, [feature.name for feature in sources])
        for feature in sources:
            column = columns[feature.name]
            tokens = feature.tokens(column if train.all() else column.filter(train), task.name)
            values, index = distinct(pc.dictionary_encode(tokens))
            counts = np.bincount(index, minlength=len(values))  # type: ignore[arg-type]
            data, offsets = buffers(values)
            keep = (counts > 0) & (np.diff(offsets) > 0)
            if task.parts > 1:
                keep &= (fingerprints(data, offsets) >> np.uint64(32)) % task.parts == task.part
            yield pa.table([values, counts], _COUNTS.names).cast(_COUNTS).filter(keep)


def _merged(tables: Sequence[pa.Table]) -> pa.Table:
    # Arrow's `group_by` is five times as slow on large strings.
    table = pa.concat_tables(tables)
    coded = table["token"].combine_chunks().dictionary_encode()
    counts = np.bincount(coded.indices.to_numpy(), table["count"].to_numpy())
    return pa.table([coded.dictionary, counts.astype(np.int64)], schema=_COUNTS)


def most_frequent(tables: Sequence[pa.Table], limits: Vocabulary) -> pa.Table:
    """By count, then by token."""
    table = pa.concat_tables(tables)
    table = table.filter(pc.greater_equal(table["count"], limits.min_count))
    return table.sort_by([("count", "descending"), ("token", "ascending")]).slice(
        0, limits.max_size
    )


def fit(plan: Plan, task: Count | Feature) -> pa.Table | Feature:
    if isinstance(task, Feature):
        return task.fit(sample(plan, task.name, getattr(task, "size", 1)))
    tables, waiting = [_COUNTS.empty_table()], 0
    for table in _partial_counts(plan, task):
        tables.append(table)
        waiting += table.num_rows
        if waiting > max(_MERGE_AT, 2 * tables[0].num_rows):
            tables, waiting = [_merged(tables)], 0
    return most_frequent([_merged(tables)], task.limits).combine_chunks()


def grown(old: pa.Array, counted: pa.Table, limits: Vocabulary) -> pa.Table:
    """Yesterday's tokens in their old places, then as many of today's new ones as fit."""
    counts = counted["count"].take(pc.index_in(old, counted["token"])).fill_null(0)
    new = counted.filter(pc.invert(pc.is_in(counted["token"], old)))
    room = max(limits.max_size - len(old), 0)
    return pa.concat_tables([pa.table([old, counts], schema=_COUNTS), new.slice(0, room)])
