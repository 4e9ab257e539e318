"""The deep interest evolution network (Zhou et al., 2019), without its auxiliary loss."""

from pydantic import Field, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields, attended
from clickforest.models.registry import Logit, register
from clickforest.models.zoo.din import HistoryOptions, logit_with_products, needs_candidate


class DIENOptions(HistoryOptions):
    units: int = Field(16, ge=1, le=4096)
    """Of each GRU's state."""
    attention: list[PositiveInt] = Field([32], min_length=1)
    product: bool = True
    """Add each event to its state for the attention, and use the weighted sum as `din` does."""


@register(
    DIENOptions,
    refuses=needs_candidate,
    published={
        "hidden": [200, 80],
        "units": 36,
        "activation": "dice",
        "recency": False,
        "product": False,
    },
)
def dien(fields: Fields, options: DIENOptions) -> Logit:
    """A GRU over each history, then one that updates by each state's attention to the candidate."""
    parts, products = [fields.stacked], []
    for names, timeline in zip(attended(fields.schema), fields.timelines, strict=True):
        sizes = (options.units, fields.schema.features[names[0]].model_dump()["max_length"])
        states = layers.HistoryGRU(*sizes)(list(timeline))
        keys = layers.Dense(timeline.items.shape[1], use_bias=False)(states)
        if options.product:
            keys += timeline.items
        attend = layers.HistoryAttention(
            options.attention, options.activation, True, options.recency
        )
        interest, weights = attend(list(timeline._replace(items=keys)))
        parts.append(layers.AUGRU(*sizes)([*timeline._replace(items=states), weights]))
        if options.product:
            products.append(interest * timeline.candidate)
            parts += [interest, products[-1]]
    return logit_with_products(parts, products, options)
