"""Rows as trees and the count tower learn from them."""

from typing import NamedTuple

import numpy as np


class Matrix(NamedTuple):
    x: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    start: np.ndarray
    """The logits to correct."""
