import numpy as np
import pytest

from clickforest.models.layers.dropout import Dropout


def test_units_drop_at_the_rate_and_independently():
    ones = np.ones((400, 100), np.float32)
    layer, other = Dropout(0.3, seed=1), Dropout(0.3, seed=2)
    first, second, third = (np.array(d(ones, training=True)) for d in (layer, layer, other))
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.01)
    shifted = [np.roll(x, by) for x in (first, second, third) for by in (0, 1, -1, 100)]
    assert abs(np.corrcoef([x.ravel() for x in shifted]) - np.eye(12)).max() < 0.02
    assert np.array_equal(layer(ones), ones)


def test_a_noise_shape_drops_units_together():
    dropped = np.array(Dropout(0.5, (None, 9, 1), 0)(np.ones((5, 9, 4), "f4"), training=True))
    assert dropped.std() > 0
    assert not dropped.std(axis=2).any()
