"""Hides short-lived ids in training, as often as they will be new in service.

An item's embedding would otherwise explain its rows, and the network would not learn to read the
item's counters, which are all that it will have for tomorrow's items.
"""

from collections.abc import Mapping

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.stored.records import Records
from clickforest.runtime.errors import UserError, nearest, quoted

_ROWS = 50_000
_LEAST_SHARE, _MOST_SHARE = 0.05, 0.9


def shares(records: Records) -> dict[str, float]:
    """For a job with counters: by how much each field's unknown ids rise from train to valid."""
    schema = records.schema
    if not any(feature.is_live for feature in schema.features.values()):
        return {}
    train, valid = (
        np.mean(records.sample(split, _ROWS).encoded.ids == schema.unknown_rows, axis=0)
        for split in ("train", "valid")
    )
    rises = ((valid - train) / (1 - train).clip(1e-9)).clip(max=_MOST_SHARE).round(2).tolist()
    fields = (field for field in schema.singles if field.feature.holds_ids)
    return {field.name: rises[field.slot] for field in fields if rises[field.slot] >= _LEAST_SHARE}


def by_slot(hidden: Mapping[str, float], schema: Schema) -> dict[int, float]:
    slots = {field.name: field.slot for field in schema.singles}
    for name in hidden.keys() - slots.keys():
        raise UserError(f"train.hide: no single id is named {quoted(name)}; {nearest(name, slots)}")
    return {slots[name]: share for name, share in hidden.items()}


def aged(rows: Encoded, hidden: Mapping[str, float], schema: Schema) -> Encoded:
    """The rows as they will come in service. Where an id is hidden, so are the newest of the
    events in the histories that share its vocabulary, from none up to all."""
    if not hidden:
        return rows
    random, ids, lists = np.random.default_rng(0), rows.ids.copy(), rows.lists()
    for slot, share in by_slot(hidden, schema).items():
        is_new, unknown = random.random(len(ids)) < share, schema.unknown_rows[slot]
        ids[is_new, slot] = unknown
        for field in schema.lists:
            if field.block == schema.singles[slot].block:
                lengths, items = lists[field.slot]
                events = random.integers(lengths + 1) * is_new
                first_new = (lengths.cumsum() - events).repeat(lengths)
                items[np.arange(len(items)) >= first_new] = unknown
    return Encoded.of(ids, rows.values, lists, rows.hashes)
