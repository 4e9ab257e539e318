"""Sets the table rows that training did not reach to their field's mean.

A field's trained rows move together: with rare clicks they all sink, and a log's only weekday
shares the bias. A row that stayed behind would then stand out, though nothing is known about it.
So it gets the field's mean: an unseen hour or hash bucket wholly, and the rows for a missing and
an unknown id as far as their examples were few.
"""

from collections.abc import Callable

import numpy as np

from clickforest.models.training.variables import chunks
from clickforest.pipeline.layout.vocabulary import RESERVED, UNKNOWN
from clickforest.pipeline.stored.records import Records

_SAMPLE_ROWS = 20_000
_PRIOR_CLICKS = 4
"""A missing or unknown row keeps half of what it learned from this many expected clicks."""

StartingRows = Callable[[np.ndarray], np.ndarray]
"""Table rows by their numbers, as they would be now if no example had touched them."""


def neutralize(
    table: np.ndarray,
    touched: np.ndarray,
    records: Records,
    forget: float,
    start: StartingRows | None,
) -> None:
    """Changes `table` in place. After a warm start, a row keeps its distance from the mean."""
    schema, sample = records.schema, records.with_every_label().sample("train", _SAMPLE_ROWS)
    lists, scale = sample.encoded.lists(), records.rows["train"] / sample.rows
    rate = records.manifest.mean if records.task.has_classes else 0.5
    prior_rows = _PRIOR_CLICKS / max(min(rate, 1 - rate), 1e-9)
    for name, (first, size, _) in schema.blocks.items():
        field = schema.fields[name]
        ids = lists[field.slot][1] if field.many else sample.encoded.ids[:, field.slot]
        if field.feature.holds_images or not len(ids):
            continue
        common, counts = np.unique(ids, return_counts=True)
        trained = table[common] - start(common) if start else table[common]
        movement = np.average(trained, axis=0, weights=counts)

        reserved = first + np.arange(RESERVED)
        examples = (ids[:, None] == reserved).sum(axis=0).clip(1) * scale
        if not field.many:
            examples[UNKNOWN] += forget * np.count_nonzero(records.counts[first : first + size])
        trust = (examples / (examples + prior_rows) * touched[reserved])[:, None]
        neutral = movement + (start(reserved) if start else 0)
        table[reserved] = trust * table[reserved] + (1 - trust) * neutral

        for chunk in chunks(size - RESERVED):
            offset = first + RESERVED + chunk.start
            rows = offset + np.flatnonzero(~touched[offset : first + RESERVED + chunk.stop])
            table[rows] = movement + (start(rows) if start else 0)
