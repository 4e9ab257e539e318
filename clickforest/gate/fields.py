"""Signs that a log's features are broken: a column that has gone blank, constant or unknown."""

from collections.abc import Iterator

import numpy as np

from clickforest.gate.rows import Incumbent, ScoredRows
from clickforest.gate.verdict import Baseline, FieldProfile
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import MISSING, RESERVED, UNKNOWN
from clickforest.runtime.errors import quoted

Profiles = dict[str, FieldProfile]

FEWEST_ROWS = 50
_BLANK_RISE = 0.5
_NEARLY_ALL, _VARIED = 0.95, 0.5
_FEWEST_VALUES = 25  # a field with fewer, such as an hour or a weekday, may be constant in a log


def _commonest(schema: Schema, encoded: Encoded) -> Iterator[tuple[str, FieldProfile, int]]:
    """Each field's profile, and its commonest id from the start of its block."""
    for name, ids in schema.local_ids(encoded):
        given, counts = np.unique(ids[ids != MISSING], return_counts=True)
        field = schema.fields[name]
        blank = (ids == MISSING).sum() / len(encoded.ids)
        varied = (
            schema.block(name).size - RESERVED >= _FEWEST_VALUES and not field.feature.holds_images
        )
        if not varied or counts.sum() < FEWEST_ROWS:
            yield name, FieldProfile(float(blank), 1.0), MISSING
        else:
            share = counts.max() / counts.sum()
            yield name, FieldProfile(float(blank), float(share)), given[counts.argmax()]


def profiles(schema: Schema, encoded: Encoded) -> Profiles:
    return {name: profile for name, profile, _ in _commonest(schema, encoded)}


def expected(incumbent: Incumbent, newest: ScoredRows | None, today: Baseline) -> Profiles:
    """The incumbent's profiles of the fields that the job still has.

    A field that changes wholly on two nights in a row does so by its nature, as daily campaigns'
    ids do. `today` notes what has changed tonight, for the next night to see.
    """
    before = incumbent.version.baseline
    found = (
        {name: then for name, then in before.fields.items() if name in today.fields}
        if before
        else {}
    )
    last_night = incumbent.withdrawn[-1].baseline if incumbent.withdrawn else None
    tonight = profiles(incumbent.scorer.schema, newest.encoded) if newest else {}
    for name in found.keys() & tonight.keys():
        share = tonight[name].commonest
        today.fields[name].commonest = max(today.fields[name].commonest, share)
        if last_night and name in last_night.fields:
            lasting = min(share, last_night.fields[name].commonest)
            found[name] = FieldProfile(found[name].blank, max(found[name].commonest, lasting))
    return found


def changes(schema: Schema, encoded: Encoded, before: Profiles) -> Iterator[str]:
    """`encoded` has today's rows, as the version with that schema and those profiles sees them."""
    for name, now, commonest in _commonest(schema, encoded):
        then, column = before.get(name), quoted(schema.fields[name].feature.name)
        if then is None:
            continue
        if now.blank > then.blank + _BLANK_RISE:
            yield f"{column} is blank in {now.blank:.0%} of rows, against {then.blank:.0%} before"
        elif commonest != MISSING and now.commonest > _NEARLY_ALL and then.commonest < _VARIED:
            found = "are new" if commonest == UNKNOWN else "are the same, or in one bucket"
            yield f"{now.commonest:.0%} of the values of {column} {found}: was it reformatted?"
