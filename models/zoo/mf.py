"""Matrix factorization."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, register
from clickforest.pipeline.features import Feature


def _refuses(features: list[Feature]) -> str | None:
    if [feature.kind for feature in features] != ["categorical"] * 2:
        return "takes exactly two categorical features, the user and the item; `fm` takes any"
    return None


@register(refuses=_refuses, published={"train": {"loss": "squared"}})
def mf(fields: Fields, options: ModelOptions) -> Logit:
    """The user's vector times the item's."""
    return layers.InnerProducts()(fields.vectors)
