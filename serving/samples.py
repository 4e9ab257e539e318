"""Made-up rows that exercise a schema. They are stored with a version, so none is a real row."""

from typing import Any

import numpy as np

from clickforest.pipeline.lexicon import RESERVED
from clickforest.pipeline.schema import Schema

ROWS = 16


def sample_rows(schema: Schema, count: int = ROWS) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)

    def token(field: str) -> str:
        block = schema.block(field)
        if block.hashed or block.size == RESERVED or random.random() < 0.1:
            return f"unseen{random.integers(1000)}"
        common = int(random.integers(min(block.size - RESERVED, 50)))
        return str(schema.lexicon.tokens(block)[common].as_py())

    def value(feature: Any, length: int) -> Any:
        fields = [name for name, field in schema.fields.items() if field.feature is feature]
        if feature.form == "id":
            return token(fields[0])
        if feature.form == "ids":
            return [token(fields[0]) for _ in range(length)]
        if feature.form == "text":
            return " ".join(token(fields[0]) for _ in range(length))
        if feature.form == "number":
            return float(random.choice([0.0, *feature.edges]))
        if feature.form == "vector":
            return (random.normal(size=feature.size) / feature.scale).tolist()
        if feature.form == "time" and not feature.format:
            return int(random.integers(2**30)) * feature.per_second
        return None

    return [
        {name: value(feature, row % 4 + 1) for name, feature in schema.inputs.items()}
        for row in range(count - 1)
    ] + [{}]
