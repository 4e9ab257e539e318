"""The `forest` section of a job."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from clickforest.models.forest import lightgbm_parameters
from clickforest.runtime.settings import Settings


class ForestOptions(Settings):
    trees: NonNegativeInt = 200
    """The most boosted trees; validation rows choose how many are kept."""
    leaves: int = Field(32, ge=2, le=4096)
    depth: int = Field(6, ge=1, le=32)
    rate: PositiveFloat = 0.2
    squares: int = Field(32, ge=0, le=1024)
    """Fitted quadratic columns. They are left out where the linear base alone is close enough."""
    max_rows: PositiveInt | None = None
    """A larger split is sampled. By default 300,000, or fewer if their columns pass 256 MB."""
    latency_us: PositiveFloat | None = None
    """Keep the most accurate forest whose `score` takes no longer on this machine."""
    fuzzify: bool | None = None
    """Refine the forest by partial fuzzification, and keep the result if it is better. By default,
    when its validation loss is over 0.25% above the network's."""
    lightgbm: dict[str, Any] = {}
    """More LightGBM parameters, under any of their names. They win over the keys above."""

    @field_validator("lightgbm")
    @classmethod
    def _resolve(cls, given: dict[str, object]) -> lightgbm_parameters.Parameters:
        return lightgbm_parameters.resolve(given) if given else {}
