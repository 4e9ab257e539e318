"""An attentional factorization machine (Xiao et al., 2017)."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, needs_pairs, register


class AFMOptions(ModelOptions):
    width: int = Field(8, ge=1, le=4096)
    attention: PositiveInt = 8
    attention_l2: NonNegativeFloat = 0.0
    dropout: float = Field(0.0, ge=0, lt=1)


@register(
    AFMOptions,
    refuses=needs_pairs,
    published={"dropout": 0.2, "attention_l2": 1e-4, "train": {"dense": "adagrad"}},
)
def afm(fields: Fields, options: AFMOptions) -> Logit:
    """`lr`, and a projection of the pair products as an attention net weighs them."""
    pooled = layers.PairAttention(options.attention, options.attention_l2)(fields.vectors)
    project = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    return fields.linear + project(layers.Dropout(options.dropout)(pooled))
