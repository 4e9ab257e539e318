"""The behavior sequence transformer (Chen et al., 2019)."""

from pydantic import Field

from clickforest.models import layers
from clickforest.models.fields import Fields, Tensor
from clickforest.models.registry import Logit, register
from clickforest.models.zoo.din import HistoryOptions, logit_with_products, needs_candidate


class BSTOptions(HistoryOptions):
    heads: int = Field(2, ge=1, le=64)
    head_width: int = Field(16, ge=1, le=4096)
    positions: int = Field(50, ge=1, le=4096)
    """How many of the newest events have a position embedding. Older ones share the last."""


def _feed_forward(x: Tensor, options: BSTOptions) -> Tensor:
    """The rest of a transformer block, after its self-attention."""
    x = layers.LayerNormalization()(x)
    inner = layers.mlp(x, options, [x.shape[1]])
    # At a scale of one, the output would drown the embeddings beside it in the MLP's input.
    last_norm = layers.LayerNormalization(gamma_initializer="zeros")
    return last_norm(x + layers.Dense(x.shape[1])(inner))


@register(
    BSTOptions,
    refuses=needs_candidate,
    published={
        "hidden": [1024, 512, 256],
        "heads": 8,
        "positions": 20,
        "dropout": 0.2,
        "recency": False,
        "product": False,
    },
)
def bst(fields: Fields, options: BSTOptions) -> Logit:
    """A transformer block over each history and its candidate, whose output joins the MLP."""
    parts, products = [fields.stacked], []
    for timeline in fields.timelines:
        settings = (options.heads, options.head_width, options.positions, options.recency)
        attended, weights = layers.CandidateSelfAttention(*settings)(list(timeline))
        parts.append(_feed_forward(attended, options))
        if options.product:
            interest = layers.WeightedSum()([*timeline, weights])
            products.append(interest * timeline.candidate)
            parts += [interest, products[-1]]
    return logit_with_products(parts, products, options)
