"""Adam (Kingma and Ba, 2015), for NumPy arrays and TensorFlow's tensors alike."""

from collections.abc import Callable, Sequence

import numpy as np


def adam(
    gradient: np.ndarray,
    moments: Sequence[np.ndarray],
    step: int,
    betas: tuple[float, float] = (0.9, 0.99),
    epsilon: float = 1e-15,
    sqrt: Callable[[np.ndarray], np.ndarray] = np.sqrt,
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """`(direction, scale, moments)`: the weights move by `-rate * direction / scale`.

    The two moments start at zero, and `step` at 1. Tensors need `sqrt=tf.sqrt`.
    """
    beta1, beta2 = betas
    mean = beta1 * moments[0] + (1 - beta1) * gradient
    square = beta2 * moments[1] + (1 - beta2) * gradient * gradient
    direction = mean / (1 - beta1**step)
    scale = sqrt(square / (1 - beta2**step)) + epsilon
    return direction, scale, [mean, square]
