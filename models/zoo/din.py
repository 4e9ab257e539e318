"""The deep interest network (Zhou et al., 2018)."""

from pydantic import Field, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields, Tensor
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register
from clickforest.pipeline.features import Feature


class HistoryOptions(MLPOptions):
    width: int = Field(32, ge=1, le=4096)
    recency: bool = True
    """Let an event's weight depend on how many came after it."""
    product: bool = True
    """Also use the weighted sum times the candidate: in the MLP, and summed into the logit."""


class DINOptions(HistoryOptions):
    attention: list[PositiveInt] = Field([32], min_length=1)
    softmax: bool = True
    """Make each history's weights sum to one."""


def needs_candidate(features: list[Feature]) -> str | None:
    if not any(feature.holds_lists and getattr(feature, "of", None) for feature in features):
        return "needs a `sequence` or a `history` whose `of` names the candidate"
    return None


def logit_with_products(parts: list[Tensor], products: list[Tensor], options: MLPOptions) -> Logit:
    """An MLP over the parts, plus the sum of each product."""
    matches = [layers.ops.sum(product, axis=1, keepdims=True) for product in products]
    return sum(matches, layers.mlp_logit(layers.join(parts), options))


@register(
    DINOptions,
    refuses=needs_candidate,
    published={
        "hidden": [200, 80],
        "attention": [36],
        "activation": "dice",
        "softmax": False,
        "recency": False,
        "product": False,
        "train": {"embeddings": {"l2": 0.01, "l2_by_count": True, "decay": 0}},
    },
)
def din(fields: Fields, options: DINOptions) -> Logit:
    """An MLP over the embeddings and each history, weighed against the candidate."""
    parts, products = [fields.stacked], []
    for timeline in fields.timelines:
        settings = (options.attention, options.activation, options.softmax, options.recency)
        interest, _ = layers.HistoryAttention(*settings)(list(timeline))
        parts.append(interest)
        if options.product:
            products.append(interest * timeline.candidate)
            parts.append(products[-1])
    return logit_with_products(parts, products, options)
