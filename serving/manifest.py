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


class LabelMetrics(TypedDict, total=False):
    """As metrics.json shows them. Those from `trees` on are a forest's."""

    valid: Metrics
    test: Metrics
    trees: int
    """Those that boosting grew, without the ones that only carry a linear column."""
    label_trees: int
    """Those of them that learned from the labels. The others imitate the network."""
    label_share: float
    """Of the logit, the share that does not come from imitating the network."""
    counted: list[list[str]]
    """The ids and combinations of ids whose counts the trees get."""
    curve: list[ForestSize]
    fuzzification: dict[str, Metrics]


class EngineMetrics(LabelMetrics, total=False):
    """Those at the top are the main label's."""

    latency_us: float
    labels: dict[str, LabelMetrics]
    """With several labels, each one's."""


class Samples(Stored):
    """Made-up rows, whose scores are checked on loading."""

    rows: list[dict[str, JsonValue]] = []
    scores: list[float] = []


class CountedLogs(Stored):
    """What a warm start must know of a forest's counts."""

    mean: float
    deviation: float
    """Of the label, as the counts were smoothed."""
    rows: float
    digests: list[str]
    """The `rows_digest` of each log whose rows they hold, the newest first."""


class VersionManifest(LogManifest):
    kind = "version"

    engine: str
    created: float = 0.0
    """Seconds since 1970. Events that were observed before then may be in its log too."""
    samples: Samples = Samples.model_construct()
    metrics: EngineMetrics = {}
    weight_columns: int = 0
    """How many of a forest's table columns are linear weights."""
    counts: CountedLogs | None = None
    other_counts: list[CountedLogs | None] = []
    """Of each of `other_labels`."""
