"""The summary that `run` returns, and that metrics.json holds for the version in service."""

from typing import Literal

from typing_extensions import TypedDict

from clickforest.serving.manifest import EngineMetrics

HeldOutSplit = Literal["valid", "test"]
"""The splits that an engine has metrics for."""


class EngineSummary(EngineMetrics):
    version: int


class Summary(TypedDict):
    """It has the same keys whatever became of the version."""

    published: bool
    version: int | None
    reason: str | None
    """Why the version is not published."""
    model: str | None
    task: str | None
    rows: dict[str, int]
    training_seconds: float | None
    refit: bool
    """Whether the version learned the split-off rows after it was chosen and measured on them."""
    tested_after_refit: bool
    """Whether its test metrics are from after that, as they are for a named test file."""
    notes: list[str]
    engines: dict[str, EngineSummary]
    comparison: dict[str, float] | None
    """The gate's paired test against the version in service."""
