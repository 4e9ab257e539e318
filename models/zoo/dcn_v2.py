"""The deep and cross network, second version (Wang et al., 2021)."""

from pydantic import PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register


class DCNOptions(MLPOptions):
    crosses: PositiveInt = 2
    rank: PositiveInt | None = 64
    """Of each cross layer's matrix; null for a full one."""


@register(DCNOptions, published={"rank": None, "train": {"embeddings": "adam"}})
def dcn_v2(fields: Fields, options: DCNOptions) -> Logit:
    """Cross layers, x + x0 * (W x + b), beside an MLP."""
    x = first = fields.stacked
    for _ in range(options.crosses):
        narrow = layers.Dense(options.rank, use_bias=False)(x) if options.rank else x
        x = x + first * layers.Dense(first.shape[1])(narrow)
    return layers.Dense(1)(layers.join([x, layers.mlp(first, options)]))
