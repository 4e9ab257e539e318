"""Logistic regression."""

from typing import TYPE_CHECKING

from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, no_images, register

if TYPE_CHECKING:
    from clickforest.models.fields import Fields


@register(refuses=no_images, published={"train": {"wide": {"name": "ftrl", "l1": 1, "l2": 1}}})
def lr(fields: "Fields", options: ModelOptions) -> Logit:
    """One weight per id."""
    return fields.linear
