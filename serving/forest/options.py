"""The `forest` section of a job."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from clickforest.pipeline.settings import Settings


class ForestOptions(Settings):
    trees: NonNegativeInt = 300
    """The most boosted trees; validation rows choose how many are kept."""
    leaves: int = Field(32, ge=2, le=4096)
    depth: int = Field(6, ge=1, le=32)
    rate: PositiveFloat = 0.1
    max_rows: PositiveInt = 100_000
    """A larger training split is sampled."""
    label_share: float = Field(0.0, ge=0, le=1)
    """The trees' target is this much of the label, and the rest the network's score."""
    latency_us: PositiveFloat | None = None
    """Keep the most accurate forest whose `score` takes no longer on this machine."""
    fuzzify: bool = False
    """Refine the forest by partial fuzzification, and keep the result if it is better."""
    lightgbm: dict[str, Any] = {}
    """More LightGBM parameters."""
