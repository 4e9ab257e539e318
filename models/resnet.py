"""A pretrained ResNet in Keras, built from weights that carry timm's and torchvision's names."""

import numpy as np
from keras import KerasTensor, layers

from clickforest.models.image_tower import Tower, fetch
from clickforest.runtime.errors import UserError, quoted

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def build(x: KerasTensor, source: str, stored: Tower | None = None) -> tuple[KerasTensor, Tower]:
    """RGB in [0, 1] -> the last feature map. The caller sets the weights of a `stored` tower."""
    tower, weights = (stored, {}) if stored else fetch(source)

    def convolve(x: KerasTensor, conv: str, norm: str, stride: int = 1) -> KerasTensor:
        channels, _, size, _ = tower.kernels[conv]
        if size > 1:  # Keras's "same" pads one side less when striding
            x = layers.ZeroPadding2D(size // 2)(x)
        convolution = layers.Conv2D(channels, size, stride, use_bias=False)
        # A few pictures per batch would spoil the pretrained statistics.
        normalization = layers.BatchNormalization(epsilon=1e-5, trainable=False)
        x = normalization(convolution(x))
        if not stored:
            convolution.set_weights([weights.pop(f"{conv}.weight").transpose(2, 3, 1, 0)])
            names = ("weight", "bias", "running_mean", "running_var")
            normalization.set_weights([weights.pop(f"{norm}.{name}") for name in names])
        return x

    try:
        x = layers.Rescaling((1 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())(x)
        x = layers.ReLU()(convolve(x, "conv1", "bn1", 2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        for stage, number in np.ndindex(4, 64):
            block = f"layer{stage + 1}.{number}"
            if f"{block}.conv1" not in tower.kernels:
                continue
            stride, y = 2 if stage and not number else 1, x
            depth = 3 if f"{block}.conv3" in tower.kernels else 2
            for i in range(1, depth + 1):
                own_stride = stride if i == depth - 1 else 1
                y = convolve(y, f"{block}.conv{i}", f"{block}.bn{i}", own_stride)
                y = layers.ReLU()(y) if i < depth else y
            if f"{block}.downsample.0" in tower.kernels:
                x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = layers.ReLU()(x + y)
        unused = [k for k in weights if not k.startswith("fc.") and "num_batches" not in k]
    except (KeyError, ValueError) as error:
        unused = [str(error)]
    if unused:
        raise UserError(f"the tower {quoted(source, 200)} is not a plain ResNet: {unused[0][:80]}")
    return x, tower
