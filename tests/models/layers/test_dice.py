import numpy as np
from scipy.special import expit

from clickforest.models import layers
from tests.models.logs import assert_close


def test_batch_statistics_in_training_and_moving_ones_afterwards():
    s, alpha = np.random.default_rng(0).normal(2, 3, (50, 3)).astype("f4"), np.array([0.2, -1, 0])

    def dice(mean, variance):
        p = expit((s - mean) / np.sqrt(variance + 1e-8))
        return p * s + (1 - p) * alpha * s

    layer = layers.Dice()
    layer.build(s.shape)
    layer.alpha.assign(alpha)
    assert_close([layer(s, training=True)], [dice(s.mean(0), s.var(0))], 1e-4)
    moved = dice(0.1 * s.mean(0), 0.9 + 0.1 * s.var(0))
    assert_close([layer(s)], [moved], 1e-4)
    layer(s[:0], training=True)
    assert_close([layer(s)], [moved], 1e-4)
