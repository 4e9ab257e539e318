"""Matches the table rows of two schemas by token."""

import numpy as np

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import RESERVED, UNKNOWN
from clickforest.runtime.errors import UserError, quoted


def _shape(schema: Schema) -> dict[str, object]:
    """All that must agree for weights to keep their meaning."""
    shape: dict[str, object] = {}
    for place, (name, feature) in enumerate(schema.features.items()):
        options = feature.model_dump(
            exclude={"min_count", "max_size", "max_length", "buckets", "missing"}
        )
        shape[name] = (place, options)
    return shape


def extends(new: Schema, old: Schema) -> bool:
    """Whether each id of `old` has the same place in its block of `new`, as after a warm start."""
    return _shape(new) == _shape(old) and all(
        new.tokens(name)[:size].equals(old.tokens(name))
        for name, size in old.vocabulary_sizes.items()
        if old.fields[name].feature.is_counted
    )


def row_map(new: Schema, old: Schema) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `new`, the row that `old` gives its token, and whether `old` knew it."""
    mine, theirs = _shape(new), _shape(old)
    for name in (*mine, *theirs):
        if mine.get(name) != theirs.get(name):
            raise UserError(
                f"cannot warm-start: the feature {quoted(name)} is not as in the earlier run"
            )
    rows, known = np.empty(new.rows, np.int32), np.ones(new.rows, bool)
    for name, (first, size, _) in new.blocks.items():
        before = old.blocks[name]
        rows[first : first + size] = before.first + np.arange(size)
        if name in new.vocabulary_sizes:
            found = old.vocabulary_table.rows(before, new.tokens(name))
            rows[first + RESERVED : first + size] = found
            known[first + RESERVED : first + size] = found != before.first + UNKNOWN
    return rows, known
