"""The result of training: one or more networks and their calibration, and how they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.models.manifest import NetworkManifest
from clickforest.models.network import Network
from clickforest.models.registry import parse_model
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures.task import TASKS, Calibration
from clickforest.runtime.settings import Settings


def save_arrays(path: Path, arrays: Sequence[np.ndarray]) -> None:
    np.savez(path, *arrays)


def load_arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as stored:
        return [stored[f"arr_{i}"] for i in range(len(stored))]


def set_weights(variables: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


@dataclass
class Trained:
    """Its logit is the calibrated mean of its networks' logits."""

    networks: list[Network]
    calibration: Calibration

    @property
    def schema(self) -> Schema:
        return self.networks[0].schema

    @classmethod
    def load(cls, folder: Path) -> "Trained":
        """In float32 and on one device, however it was trained."""
        manifest, schema = NetworkManifest.read(folder), Schema.load(folder / "schema")
        task, networks = TASKS[manifest.label.task], []
        for number, member in enumerate(manifest.members):
            with Settings.within(str(folder)):
                network = Network(schema, parse_model(member.model), task, member.output)
            weights = load_arrays(folder / f"weights-{number}.npz")
            set_weights([network.table, *network.layer_weights], weights)
            networks.append(network)
        return cls(networks, manifest.calibration)
