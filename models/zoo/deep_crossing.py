"""Deep Crossing (Shan et al., 2016)."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, register


class DeepCrossingOptions(ModelOptions):
    hidden: list[PositiveInt] = Field([128, 64], min_length=1)
    """The inner width of each residual unit."""
    dropout: float = Field(0.2, ge=0, lt=1)
    init: NonNegativeFloat = 0.05


@register(
    DeepCrossingOptions,
    train={"embeddings": {"rate": 0.3}},
    published={"width": 256, "dropout": 0, "hidden": [512, 512, 256, 128, 64]},
)
def deep_crossing(fields: Fields, options: DeepCrossingOptions) -> Logit:
    """Residual units over the stacked embeddings and values."""
    x = fields.stacked
    for units in options.hidden:
        inner = layers.Dropout(options.dropout)(layers.Dense(units, "relu")(x))
        x = layers.ReLU()(x + layers.Dense(x.shape[1])(inner))
    return layers.Dense(1)(x)
