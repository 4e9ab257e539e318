"""DeepFM (Guo et al., 2017)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register
from clickforest.models.zoo.fm import fm


@register(
    MLPOptions,
    published={
        "width": 10,
        "hidden": [400, 400, 400],
        "dropout": 0.5,
        "train": {"wide": "adam", "embeddings": "adam"},
    },
)
def deepfm(fields: Fields, options: MLPOptions) -> Logit:
    """A factorization machine and an MLP on shared embeddings."""
    return fm(fields, options) + layers.mlp_logit(fields.stacked, options, bias=False)
