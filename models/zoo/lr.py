"""Logistic regression."""

from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, no_images, register


@register(
    refuses=no_images,
    # At the general rate, which suits weights beside embeddings, strong ids would stay underfitted.
    train={"wide": {"rate": 0.1}},
    published={"train": {"wide": {"name": "ftrl", "l1": 1, "l2": 1}}},
)
def lr(fields: Fields, options: ModelOptions) -> Logit:
    """One weight per id."""
    return fields.linear
