"""The `forest` section of a job."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from clickforest.models.forest import lightgbm_parameters
from clickforest.runtime.settings import Settings


class ForestOptions(Settings):
    form: Literal["blend", "imitation", "counts", "paper"] = "blend"
    """`imitation` has the embeddings, and learns the network's scores. `counts` has counting
    features and the raw numbers, and learns the labels. `blend` is both, weighted by validation
    rows. `paper` fits trees on the stacked embeddings to the labels."""
    trees: NonNegativeInt = 900
    """The most boosted trees; validation rows choose how many are kept."""
    leaves: int = Field(32, ge=2, le=4096)
    depth: int = Field(6, ge=1, le=32)
    rate: PositiveFloat | None = None
    """By default 0.2 for trees that imitate the network, and 0.06 for those that learn labels."""
    squares: int = Field(32, ge=0, le=1024)
    """Fitted quadratic columns. They are left out where the linear base alone is close enough."""
    max_rows: PositiveInt | None = None
    """The most rows in memory at once. By default 200,000, or what fits in 256 MB."""
    latency_us: PositiveFloat | None = None
    """Keep the most accurate forest whose `score` takes no longer on this machine."""
    fuzzify: bool | None = None
    """Refine the forest by partial fuzzification, and keep the result if it is better. By default,
    when its validation loss is over 0.25% above the network's."""
    lightgbm: dict[str, Any] = {}
    """More LightGBM parameters, under any of their names. They win over the keys above."""

    @property
    def most_trees(self) -> int:
        return int(self.lightgbm.get("num_iterations", self.trees))

    @property
    def gives_up_accuracy(self) -> bool:
        """Whether it asks for something other than the most accurate forest."""
        return self.form != "blend" or self.latency_us is not None

    @field_validator("lightgbm")
    @classmethod
    def _resolve(cls, given: dict[str, object]) -> lightgbm_parameters.Parameters:
        return lightgbm_parameters.resolve(given) if given else {}
