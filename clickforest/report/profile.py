"""The report's table of fields: each one's kind, size and blanks. It names no value of an id."""

from typing import NamedTuple

from clickforest.analysis.histograms import FieldHistograms
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features.numeric import Numeric
from clickforest.pipeline.layout.vocabulary import RESERVED


class Profile(NamedTuple):
    name: str
    kind: str
    size: str
    blank: float | None
    unknown: float | None
    """Among the held-out rows."""


def _size(schema: Schema, name: str, train: Encoded) -> str:
    if name not in schema.fields:
        values = schema.slots[name][1]
        return f"{values.stop - values.start:,} numbers"
    field, count = schema.fields[name], schema.block(name).size - RESERVED
    text = f"{count:,} {'ids' if field.block in schema.vocabulary_sizes else 'buckets'}"
    if isinstance(field.feature, Numeric) and field.feature.scaling:
        return f"{text}, median {field.feature.scaling[0]:,.6g}"
    if field.many:
        starts, ends = train.spans[:, field.slot].T
        return f"{text}, {(ends - starts).mean():.1f} a row"
    return text


def profiles(schema: Schema, train: Encoded, held_out: Encoded) -> list[Profile]:
    before = FieldHistograms(schema).add(train)
    after = FieldHistograms(schema).add(held_out)
    found = []
    for name, histogram in before.by_field.items():
        feature = schema.fields[name].feature if name in schema.fields else schema.features[name]
        size, unknown = _size(schema, name, train), after.by_field[name].unknown
        found.append(Profile(name, feature.kind, size, histogram.blank, unknown))
    return found
