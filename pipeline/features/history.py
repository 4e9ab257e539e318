"""A key's latest positive events, built from the log."""

from typing import Literal

import pyarrow as pa
from pydantic import Field

from clickforest.pipeline.features.base import FeatureLayout, Keyed
from clickforest.pipeline.features.lists import History


class BuiltHistory(Keyed, History):
    """The ids in `of` of a key's latest events with a label above zero, oldest first."""

    kind: Literal["history"] = "history"  # type: ignore[assignment]

    of: str
    """The categorical feature, the candidate, whose ids it lists and whose embedding it shares."""
    max_length: int = Field(30, ge=1, le=1000)

    def as_requested(self, raw: pa.Array, layout: FeatureLayout) -> pa.Array:
        """A list's only item is an id, whatever is in it."""
        return raw

    def feeds(self, vocabulary: str) -> bool:
        """Its items have been counted in their own rows."""
        return False
