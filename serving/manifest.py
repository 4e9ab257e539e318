"""The manifest of one engine's version."""

from pydantic import JsonValue
from typing_extensions import TypedDict

from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.stored.manifest import Stored
from clickforest.pipeline.stored.records import LogManifest


class ForestSize(TypedDict):
    """One of the forests among which a run chose."""

    trees: int
    latency_us: float
    valid: Metrics
    chosen: bool


class EngineMetrics(TypedDict, total=False):
    """As metrics.json shows them. The last three are a forest's."""

    valid: Metrics
    test: Metrics
    latency_us: float
    trees: int
    curve: list[ForestSize]
    fuzzification: dict[str, Metrics]


class Samples(Stored):
    """Made-up rows, whose scores are checked on loading."""

    rows: list[dict[str, JsonValue]] = []
    scores: list[float] = []


class VersionManifest(LogManifest):
    kind = "version"

    engine: str
    samples: Samples = Samples.model_construct()
    metrics: EngineMetrics = {}
    weight_columns: int = 0
    """How many of a forest's table columns are linear weights."""
