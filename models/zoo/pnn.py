"""Product-based networks (Qu et al., 2016)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, needs_pairs, register


@register(MLPOptions, refuses=needs_pairs, published={"dropout": 0.5})
def ipnn(fields: Fields, options: MLPOptions) -> Logit:
    """An MLP over the embeddings and their pairwise inner products."""
    products = layers.InnerProducts()(fields.vectors)
    return layers.mlp_logit(layers.join([fields.stacked, products]), options)


@register(MLPOptions, published={"dropout": 0.5})
def opnn(fields: Fields, options: MLPOptions) -> Logit:
    """An MLP over the embeddings and the outer product of their sum."""
    products = layers.OuterProducts()(fields.vectors)
    return layers.mlp_logit(layers.join([fields.stacked, products]), options)
