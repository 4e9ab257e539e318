"""A fitted count tower, and how it is stored with its network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clickforest.models.counts import hidden
from clickforest.models.manifest import TowerDesign
from clickforest.pipeline.counting.table import CountTable
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures import sparse_linear

_FILE = "tower.npz"


@dataclass
class CountTower:
    """Its columns are a row's values, and then its counts."""

    design: TowerDesign
    table: CountTable
    """Empty if the tower has no weight."""
    linear: np.ndarray
    """The coefficients, then the intercept."""
    hidden: np.ndarray

    @property
    def is_used(self) -> bool:
        return self.design.weights[1] > 0

    def logits(self, x: np.ndarray) -> np.ndarray:
        return sparse_linear.logits(x, self.linear) + hidden.correction(self.hidden, x)

    def blended(self, network_logits: np.ndarray, rows: Encoded) -> np.ndarray:
        if not self.is_used:
            return network_logits
        own = self.logits(np.hstack([rows.values, self.table.look_up(rows)]))
        return self.design.blend(network_logits, own)

    def save(self, folder: Path) -> None:
        np.savez(folder / _FILE, linear=self.linear, hidden=self.hidden)
        self.table.save(folder)

    @classmethod
    def load(cls, folder: Path, schema: Schema, design: TowerDesign) -> "CountTower":
        with np.load(folder / _FILE) as arrays:
            return cls(design, CountTable.load(folder, schema), arrays["linear"], arrays["hidden"])
