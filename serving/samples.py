"""Made-up rows that exercise a schema. They are stored with a version, so none is a real row."""

import numpy as np
from pydantic import JsonValue

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import Feature
from clickforest.pipeline.layout.vocabulary import RESERVED

_ROWS = 16


def sample_rows(schema: Schema) -> list[dict[str, JsonValue]]:
    random = np.random.default_rng(0)

    def token(field: str) -> str:
        block = schema.block(field)
        if block.hashed or block.size == RESERVED or random.random() < 0.1:
            return f"unseen{random.integers(1000)}"
        common = int(random.integers(min(block.size - RESERVED, 50)))
        return str(schema.vocabulary_table.tokens(block)[common].as_py())

    def value(feature: Feature, length: int) -> JsonValue:
        fields = [name for name, field in schema.fields.items() if field.feature is feature]
        return feature.example([token(name) for name in fields[:1] * length], random)

    return [
        {name: value(feature, row % 4 + 1) for name, feature in schema.inputs.items()}
        for row in range(_ROWS - 1)
    ] + [{}]
