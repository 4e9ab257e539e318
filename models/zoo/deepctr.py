"""DeepCTR, for ads with pictures (Chen et al., 2016)."""

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register
from clickforest.models.zoo.fm import fm


class DeepCTROptions(MLPOptions):
    pairs: bool = True
    """Add `fm`'s logit, over the ids and the pictures."""


@register(
    DeepCTROptions,
    published={
        "width": 128,
        "hidden": [256, 256],
        "batch_norm": True,
        "pairs": False,
        "train": {"dense": {"name": "momentum", "decay": 0.01}},
    },
)
def deepctr(fields: Fields, options: DeepCTROptions) -> Logit:
    """An MLP over each picture's vector and one vector for all the ids."""
    pictures = [n for n in fields.names if fields.schema.fields[n].feature.holds_images]
    ids = [name for name in fields.names if name not in pictures]
    parts = [layers.Flatten()(fields.select(pictures))] if pictures else []
    parts += [layers.ops.sum(fields.select(ids), axis=1)] if ids else []
    x = layers.join([*parts, *fields.values])
    if options.batch_norm:
        x = layers.BatchNormalization(momentum=0.9, synchronized=True)(x)
    logit = layers.mlp_logit(x, options.model_copy(update={"batch_norm": False}), not options.pairs)
    return logit + fm(fields, options) if options.pairs else logit
