"""A piecewise linear model (LS-PLM; Gai et al., 2017)."""

from pydantic import PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import ModelOptions
from clickforest.models.registry import Logit, no_images, register


class MLROptions(ModelOptions):
    experts: PositiveInt = 12


@register(
    MLROptions,
    refuses=no_images,
    # Each expert gets only its share of the gradient, so at `lr`'s rate the decay would keep
    # strong ids' weights far too small.
    train={"wide": {"rate": 0.7, "decay": 0.25, "l1": 0.001, "l21": 0.01}},
    published={"train": {"wide": {"rate": 0.1, "prior": 0.3, "l1": 1, "l21": 1, "decay": 0}}},
)
def mlr(fields: Fields, options: MLROptions) -> Logit:
    """A softmax gate over logistic experts."""
    ops = layers.ops
    gates, experts = ops.split(fields.summed_weights(2 * options.experts, options.init), 2, axis=1)
    if not fields.task.has_classes:
        return ops.sum(ops.softmax(gates) * experts, axis=1, keepdims=True)
    click, none = (
        ops.logsumexp(gates + ops.log_sigmoid(side), axis=1, keepdims=True)
        for side in (experts, -experts)
    )
    return click - none
