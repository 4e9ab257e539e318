"""A factorization machine (Rendle, 2010)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, register


@register(published={"train": {"wide": {"l2": 10}, "embeddings": {"l2": 10, "decay": 0}}})
def fm(fields: Fields, options: ModelOptions) -> Logit:
    """`lr`, and the dot product of every pair of fields."""
    pairs = layers.PairwiseSum()(fields.vectors)
    return fields.linear + layers.ops.sum(pairs, axis=1, keepdims=True)
