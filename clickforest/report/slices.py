"""Metrics on slices of the held-out rows, where a model may do worse than on the whole."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Field
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN
from clickforest.pipeline.measures.metrics import Estimate
from clickforest.pipeline.stored.records import Records
from clickforest.report.heldout import HeldOutRows

UNSEEN, ANY_UNSEEN, NONE_UNSEEN = "Unseen ids", "some id unseen", "every id seen"
_FEWEST_ROWS, _MOST_FIELDS = 30, 5
# Values are named only where they are a few large classes, never where they could be someone's id.
_MOST_CLASSES, _SMALLEST_CLASS = 12, 100
Masks = Iterator[tuple[str, np.ndarray]]


class Slice(NamedTuple):
    name: str
    rows: int
    share: float
    observed: float
    predicted: float
    quality: Estimate | None
    """AUC, or RMSE in regression. None for an AUC of too few clicks."""
    biased: bool
    """Predicted and observed differ by more than chance and by enough to matter."""


def _unseen(records: Records, field: Field, encoded: Encoded) -> np.ndarray:
    """The vocabulary of an image field also has the held-out images, with a count of zero."""
    ids = encoded.ids[:, field.slot]
    return (ids != records.schema.block(field.name).first + MISSING) & (records.counts[ids] == 0)


def _by_value(records: Records, field: Field, encoded: Encoded) -> Masks:
    first, size, hashed = records.schema.block(field.name)
    feature = field.feature
    if field.many:
        lengths = np.diff(encoded.spans[:, field.slot])[:, 0]
        middle = max(int(np.median(lengths)), 1)
        yield "empty", lengths == 0
        yield f"length up to {middle}", (lengths > 0) & (lengths <= middle)
        yield f"length over {middle}", lengths > middle
        return
    local = encoded.ids[:, field.slot] - first
    ranges = feature.slices(field.name)
    if ranges:
        for name, low, high in ranges:
            yield name, (local >= RESERVED + low) & (local < RESERVED + high)
    elif (
        feature.holds_ids
        and not hashed
        and size - RESERVED <= _MOST_CLASSES
        and field.name != records.manifest.group
    ):
        for row, token in enumerate(records.schema.tokens(field.name).to_pylist(), RESERVED):
            rows = local == row
            if rows.sum() >= _SMALLEST_CLASS:
                yield token, rows
    else:
        return
    yield "(blank)", local == MISSING


def _by_novelty(records: Records, fields: Sequence[Field], encoded: Encoded) -> Masks:
    fields = [field for field in fields if field.block in records.schema.vocabulary_sizes]
    masks = {field.name: _unseen(records, field, encoded) for field in fields if not field.many}
    any_unseen = np.any(list(masks.values()), axis=0)
    if any_unseen.any():
        yield NONE_UNSEEN, ~any_unseen
        yield ANY_UNSEEN, any_unseen
        large = [(name, rows) for name, rows in masks.items() if rows.sum() >= _FEWEST_ROWS]
        for name, rows in large[:_MOST_FIELDS]:
            if (rows != any_unseen).any():
                yield f"{name} unseen", rows
    for field in [field for field in fields if field.many][:2]:
        unknown = encoded.items == records.schema.block(field.name).first + UNKNOWN
        starts, ends = np.append(0, unknown.cumsum())[encoded.spans[:, field.slot]].T
        yield f"{field.name} has unseen items", ends > starts


def _measure(name: str, scored: HeldOutRows, rows: np.ndarray) -> Slice:
    own = scored.where(rows)
    if own.task.has_classes:
        quality = own.auc() if own.measurable else None
        # The error of a click rate holds even with no clicks.
        tolerance = 0.1 * own.observed
    else:
        quality = own.rmse()
        # That of a mostly constant target does not.
        tolerance = 0.1 * scored.label.std() if own.measurable else np.inf
    bias, count = own.bias(), len(own.label)
    # Three errors and not two, because many slices are looked at.
    biased = abs(bias.value) > max(3 * bias.error, tolerance)
    return Slice(name, count, count / len(rows), own.observed, own.predicted, quality, biased)


def slices(
    records: Records, encoded: Encoded, scored: HeldOutRows, features: Sequence[str]
) -> list[tuple[str, list[Slice]]]:
    """Groups of slices under their headings. `features` come in order of importance."""
    if not len(scored.label):
        return []
    rank = {name: place for place, name in enumerate(features)}
    fields = sorted(records.schema.fields.values(), key=lambda field: rank[field.feature.name])

    def measured(masks: Masks) -> list[Slice]:
        large = ((name, rows) for name, rows in masks if rows.sum() >= _FEWEST_ROWS)
        return [_measure(name, scored, rows) for name, rows in large]

    by_value = ((field.name, measured(_by_value(records, field, encoded))) for field in fields)
    groups = [
        (UNSEEN, measured(_by_novelty(records, fields, encoded))),
        *itertools.islice((group for group in by_value if len(group[1]) > 1), _MOST_FIELDS),
    ]
    return [group for group in groups if group[1]]
