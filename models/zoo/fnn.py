"""A network on top of a factorization machine (Zhang et al., 2016)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register


@register(
    MLPOptions,
    pretrain="fm",
    train={"wide": {"decay": 4}},
    published={"hidden": [200, 300, 100], "activation": "tanh"},
)
def fnn(fields: Fields, options: MLPOptions) -> Logit:
    """An MLP over the weights and vectors of an `fm` that is trained first.

    The machine's bias is the same in every row, so the first layer's own bias stands for it.
    """
    weights = layers.Flatten()(fields.weights())
    return layers.mlp_logit(layers.join([weights, fields.stacked]), options)
