"""Third stage: vocabularies and statistics, from the training rows alone.

Each spill gives token counts and sampled values, which are shuffled to the partitions of their
`Statistic`. Results are exact, and do not depend on the workers or on how files were cut.
"""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline import partitions
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import Feature
from clickforest.pipeline.features.base import Columns, Vocabulary
from clickforest.pipeline.layout.vocabulary import RESERVED
from clickforest.pipeline.prepare.plan import Plan, Spill, training_rows, uniform
from clickforest.pipeline.values.arrays import buffers, distinct, one_array
from clickforest.pipeline.values.tokens import fingerprints

SAMPLE_VALUES = 500_000
TOKENS_PER_PARTITION = 8_000_000
_MERGE_AT = 500_000
_COUNTS = pa.schema([("token", pa.large_string()), ("count", pa.int64())])


class Statistic(NamedTuple):
    """A vocabulary to count or, without `limits`, a feature to fit on a sample."""

    name: str
    limits: Vocabulary | None
    refit: bool
    sources: list[str]
    """The features whose columns it reads."""
    partitions: range
    """Its share of the shuffle. A vocabulary's tokens are spread over these by hash."""


def statistics(plan: Plan, sizes: Mapping[str, int], refit: bool) -> list[Statistic]:
    """All that must be fitted. `sizes` has about the most distinct tokens of each column."""
    features = plan.log.features.values()
    sampled = [feature.name for feature in features if feature.needs_sample()]
    found = [
        Statistic(name, None, False, [name], range(i, i + 1)) for i, name in enumerate(sampled)
    ]
    vocabularies = {k: v for feature in features for k, v in feature.vocabularies().items()}
    for name, limits in vocabularies.items():
        sources = [feature.name for feature in features if feature.feeds(name)]
        count = sum(sizes[source] for source in sources) // TOKENS_PER_PARTITION + 1
        for is_refit in (False, True) if refit else (False,):
            first = found[-1].partitions.stop if found else 0
            found.append(Statistic(name, limits, is_refit, sources, range(first, first + count)))
    return found


def owner(wanted: Sequence[Statistic], partition: int) -> int:
    """The place of the statistic that a partition belongs to."""
    return bisect.bisect(wanted, partition, key=lambda statistic: statistic.partitions.stop)


def contributions(plan: Plan, wanted: Sequence[Statistic], spill: Spill) -> Iterator[pa.Table]:
    """A spill's token counts and sampled values, tagged with their partitions."""
    splits = plan.splits(spill)
    rows = {refit: training_rows(spill, splits, refit) for refit in (False, True)}
    features = plan.log.features
    # A picture is an input like any other, so those of valid and test rows are kept too.
    masks = [rows[s.refit] | features[s.sources[0]].holds_images for s in wanted]
    needed = [(s, mask) for s, mask in zip(wanted, masks, strict=True) if mask.any()]
    if not needed:
        return
    columns = plan.read(spill, list({name: None for s, _ in needed for name in s.sources}))
    draws = uniform(spill, 1)
    for statistic, mask in needed:
        if statistic.limits:
            yield from _token_counts(plan, statistic, columns, mask)
            continue
        width = getattr(features[statistic.name], "size", 1)
        share = max(SAMPLE_VALUES // width, 1000) / plan.source_rows
        sample = columns[statistic.name].filter(mask & (draws < share))
        yield partitions.tagged(pa.table({"value": sample}), statistic.partitions.start)


def _token_counts(
    plan: Plan, statistic: Statistic, columns: Columns, mask: np.ndarray
) -> Iterator[pa.Table]:
    for source in statistic.sources:
        column = columns[source] if mask.all() else columns[source].filter(mask)
        tokens = plan.log.features[source].tokens(column, statistic.name)
        values, index = distinct(pc.dictionary_encode(tokens))
        counts = np.bincount(index, minlength=len(values))  # type: ignore[arg-type]
        data, offsets = buffers(values)
        numbers = np.full(len(values), statistic.partitions.start)
        if len(statistic.partitions) > 1:
            numbers += partitions.by_hash(fingerprints(data, offsets), len(statistic.partitions))
        table = pa.table([values, counts], _COUNTS.names).cast(_COUNTS)
        yield partitions.tagged(table, numbers).filter((counts > 0) & (np.diff(offsets) > 0))


def fitted(feature: Feature, samples: Iterable[pa.Table]) -> Feature:
    return feature.fit(one_array(pa.concat_tables(samples)["value"]))


def summed(counts: Iterable[pa.Table]) -> pa.Table:
    """Each token once, in memory that follows the distinct tokens."""
    tables, waiting = [_COUNTS.empty_table()], 0
    for table in counts:
        tables.append(table)
        waiting += table.num_rows
        if waiting > max(_MERGE_AT, 2 * tables[0].num_rows):
            tables, waiting = [_merged(tables)], 0
    return _merged(tables)


def _merged(tables: Sequence[pa.Table]) -> pa.Table:
    # Arrow's `group_by` is five times as slow on large strings.
    table = pa.concat_tables(tables)
    coded = table["token"].combine_chunks().dictionary_encode()
    counts = np.bincount(coded.indices.to_numpy(), table["count"].to_numpy())
    return pa.table([coded.dictionary, counts.astype(np.int64)], schema=_COUNTS)


def most_frequent(totals: Iterable[pa.Table], limits: Vocabulary) -> pa.Table:
    """By count, then by token, in memory that follows `max_size`. No token may occur twice."""
    tables, rows = [_COUNTS.empty_table()], 0
    for table in totals:
        if rows > 2 * limits.max_size:
            tables, rows = [_top(tables, limits.max_size)], limits.max_size
        tables.append(table.filter(pc.greater_equal(table["count"], limits.min_count)))
        rows += tables[-1].num_rows
    return _top(tables, limits.max_size)


def _top(tables: Sequence[pa.Table], size: int) -> pa.Table:
    table = pa.concat_tables(tables)
    order = pc.sort_indices(table, [("count", "descending"), ("token", "ascending")])
    return table.take(order[:size]).combine_chunks()


def schema_of(
    plan: Plan, results: Sequence[tuple[Statistic, pa.Table | Feature | None]], old: Schema | None
) -> tuple[Schema, np.ndarray]:
    """The schema, and each table row's count. A result is None if its statistic got no rows."""
    features = dict(plan.log.features)
    tables: dict[str, pa.Table] = {}
    for (name, limits, *_), result in results:
        if not limits:
            features[name] = result or _fitted_on_nothing(plan, name)
            continue
        tables[name] = _COUNTS.empty_table() if result is None else result
        is_image = name in features and features[name].holds_images
        if old and name in old.vocabulary_sizes and not is_image:
            tables[name] = _grown(old.tokens(name), tables[name], limits)
    vocabularies = {name: one_array(table["token"]) for name, table in tables.items()}
    schema = Schema.build(list(features.values()), vocabularies, plan.source_rows)
    counts = np.zeros(schema.rows, np.float32)
    for name, table in tables.items():
        first, size, _ = schema.blocks[name]
        counts[first + RESERVED : first + size] = table["count"]
    return schema, counts


def _fitted_on_nothing(plan: Plan, name: str) -> Feature:
    column = plan.read(plan.spills[0], [name])[name]
    return plan.log.features[name].fit(column[:0])


def _grown(old: pa.Array, counted: pa.Table, limits: Vocabulary) -> pa.Table:
    """Yesterday's tokens in their old places, then as many of today's new ones as fit."""
    counts = counted["count"].take(pc.index_in(old, counted["token"])).fill_null(0)
    new = counted.filter(pc.invert(pc.is_in(counted["token"], old)))
    room = max(limits.max_size - len(old), 0)
    return pa.concat_tables([pa.table([old, counts], schema=_COUNTS), new.slice(0, room)])
