"""Multi-gate mixture of experts (MMoE; Ma et al., 2018), and PLE (Tang et al., 2020)."""

from pydantic import Field, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields, Tensor
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register


class MMoEOptions(MLPOptions):
    hidden: list[PositiveInt] = Field([128, 64], min_length=1)
    """Of each expert."""
    experts: PositiveInt = 4
    """Those that all labels share."""
    tower: list[PositiveInt] = Field([32], min_length=1)
    """Each label's own layers."""


class PLEOptions(MMoEOptions):
    experts: PositiveInt = 2
    own_experts: PositiveInt = 1
    """Of each label."""


def _mixtures(fields: Fields, options: MMoEOptions, own_experts: int) -> Logit:
    """[rows, labels]: each label mixes the shared experts and its own by a softmax gate."""
    ops, x = layers.ops, fields.stacked

    def experts(count: int) -> list[Tensor]:
        return [layers.mlp(x, options) for _ in range(count)]

    shared, logits = experts(options.experts), []
    for _ in range(fields.labels):
        outputs = ops.stack(shared + experts(own_experts), axis=1)
        gate = layers.Dense(outputs.shape[1], activation="softmax")(x)
        mixed = ops.sum(outputs * ops.expand_dims(gate, 2), axis=1)
        logits.append(layers.Dense(1)(layers.mlp(mixed, options, options.tower)))
    return layers.join(logits)


@register(MMoEOptions)
def mmoe(fields: Fields, options: MMoEOptions) -> Logit:
    """Shared expert MLPs, which each label mixes in its own way."""
    return _mixtures(fields, options, own_experts=0)


@register(PLEOptions)
def ple(fields: Fields, options: PLEOptions) -> Logit:
    """As `mmoe`, with experts of each label's own beside the shared ones, in one level."""
    return _mixtures(fields, options, options.own_experts)
