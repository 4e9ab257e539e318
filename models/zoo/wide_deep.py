"""Wide & Deep (Cheng et al., 2016)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register


@register(
    MLPOptions,
    train={"wide": {"name": "ftrl", "l1": 0.5}, "dense": {"name": "adagrad"}},
    published={"width": 32, "hidden": [1024, 512, 256]},
)
def wide_deep(fields: Fields, options: MLPOptions) -> Logit:
    """`lr`, trained by FTRL with L1, and an MLP over the embeddings, trained by AdaGrad."""
    return fields.linear + layers.mlp_logit(fields.stacked, options, bias=False)
