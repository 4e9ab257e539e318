"""Feature kinds. A new kind is one module and one entry in `KINDS`."""

from collections.abc import Mapping

from clickforest.pipeline.features.base import Feature
from clickforest.pipeline.features.categorical import Categorical
from clickforest.pipeline.features.counter import Counter
from clickforest.pipeline.features.cross import Cross
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.features.image import Image
from clickforest.pipeline.features.lists import History, Set
from clickforest.pipeline.features.numeric import Numeric
from clickforest.pipeline.features.overlap import Overlap
from clickforest.pipeline.features.position import Position
from clickforest.pipeline.features.text import Text
from clickforest.pipeline.features.time import Time
from clickforest.pipeline.features.vector import Vector
from clickforest.runtime.errors import nearest, quoted

# Stored models lay their fields out in this order, so a new kind goes at the end.
KINDS: dict[str, type[Feature]] = {
    kind.model_fields["kind"].default: kind
    for kind in (
        *(Categorical, Numeric, Time, Image, Set, History, Text, Vector, Overlap, Cross),
        *(Counter, BuiltHistory, Position),
    )
}

__all__ = ["KINDS", "Feature", "parse_feature"]


def parse_feature(name: str, given: object) -> Feature:
    """From a job file's entry: a kind, or a mapping with `kind` and options."""
    if isinstance(given, Feature):
        return given.model_copy(update={"name": name})
    options = dict(given) if isinstance(given, Mapping) else {"kind": given}
    if (kind := str(options.get("kind"))) not in KINDS:
        raise ValueError(f"unknown kind {quoted(options.get('kind'))}; {nearest(kind, KINDS)}")
    return KINDS[kind].model_validate({**options, "name": name})
