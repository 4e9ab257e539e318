"""A neural factorization machine (He and Chua, 2017)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, needs_pairs, register


@register(
    MLPOptions,
    refuses=needs_pairs,
    published={
        "width": 64,
        "hidden": [64],
        "dropout": 0.3,
        "batch_norm": True,
        "train": {"dense": "adagrad"},
    },
)
def nfm(fields: Fields, options: MLPOptions) -> Logit:
    """`lr`, and an MLP over the summed element-wise products of all pairs."""
    pairs = layers.PairwiseSum()(fields.vectors)
    return fields.linear + layers.mlp_logit(pairs, options, bias=False)
