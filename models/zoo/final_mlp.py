"""FinalMLP (Mao et al., 2023)."""

from pydantic import Field, PositiveInt

from clickforest.models import layers
from clickforest.models.fields import Fields
from clickforest.models.options import MLPOptions
from clickforest.models.registry import Logit, register


class FinalMLPOptions(MLPOptions):
    hidden: list[PositiveInt] = Field([128, 64], min_length=1)
    second_hidden: list[PositiveInt] = Field([128], min_length=1)
    gate: PositiveInt = 32
    """The width of the net that gates each stream's input."""
    heads: PositiveInt = 4
    """The fusion is bilinear within each of this many slices of the streams."""

    def model_post_init(self, context: object) -> None:
        if self.hidden[-1] % self.heads or self.second_hidden[-1] % self.heads:
            raise ValueError(f"`heads`, {self.heads}, must divide the last width of both streams")


@register(
    FinalMLPOptions,
    # With no linear weights, the embeddings must also carry each id's own effect.
    train={"embeddings": {"rate": 0.3}},
    published={"hidden": [400] * 3, "second_hidden": [400] * 3, "train": {"embeddings": "adam"}},
)
def final_mlp(fields: Fields, options: FinalMLPOptions) -> Logit:
    """Two gated MLP streams, joined by a bilinear form."""
    x, streams = fields.stacked, []
    for hidden in (options.hidden, options.second_hidden):
        gate = layers.Dense(x.shape[1], "sigmoid")(layers.Dense(options.gate, "relu")(x))
        streams.append(layers.mlp(2 * gate * x, options, hidden))
    a, b = (layers.Reshape((options.heads, -1))(stream) for stream in streams)
    turned = layers.EinsumDense("nha,hab->nhb", b.shape[1:], kernel_initializer="zeros")(a)
    bilinear = layers.ops.sum(layers.Flatten()(turned * b), axis=1, keepdims=True)
    return layers.Dense(1)(layers.join(streams)) + bilinear
