"""Keeps a few extreme held-out rows from deciding a choice, a calibration or a verdict.

A held-out split is small, so one row counts about eight times as much there as in training.
"""

import numpy as np


def capped(values: np.ndarray, training: np.ndarray) -> np.ndarray:
    """The values, within the range that as many rows of `training` would typically span."""
    tail = 1 / max(len(values), 2)
    low = np.quantile(training, tail, method="lower")
    high = np.quantile(training, 1 - tail, method="higher")
    # Held-out rows may have moved as a whole, and that is no outlier.
    own_low, own_high = np.quantile(values, [0.01, 0.99])
    return values.clip(min(low, own_low), max(high, own_high)).astype(values.dtype)
