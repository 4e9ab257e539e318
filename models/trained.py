"""The result of training: one or more networks and their calibration, and how they are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from clickforest.models import towers
from clickforest.models.gallery import Gallery
from clickforest.models.network import Network
from clickforest.models.predictor import Predictor
from clickforest.models.registry import parse_model
from clickforest.pipeline import manifest
from clickforest.pipeline.calibration import Calibration
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.lexicon import RESERVED, UNKNOWN
from clickforest.pipeline.records import Records
from clickforest.pipeline.schema import Schema
from clickforest.pipeline.settings import Settings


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
    facts: Mapping[str, Any]

    @property
    def schema(self) -> Schema:
        return self.networks[0].schema

    @classmethod
    def load(cls, folder: Path) -> "Trained":
        """In float32 and on one device, however it was trained."""
        facts, schema = manifest.read(folder, "network"), Schema.load(folder / "schema")
        networks = []
        for number, member in enumerate(facts["members"]):
            with Settings.within(str(folder)):
                network = Network(schema, parse_model(member["model"]), *member["output"])
            weights = load_arrays(folder / f"weights-{number}.npz")
            set_weights([network.table, *network.layer_weights], weights)
            networks.append(network)
        return cls(networks, Calibration(*facts["calibration"]), facts)


@dataclass
class Teacher:
    """A trained model beside records, whose pictures it can see."""

    trained: Trained
    records: Records

    @cached_property
    def gallery(self) -> Gallery:
        return Gallery(self.records, self.trained.networks[0])

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [Predictor(network, self.gallery) for network in self.trained.networks]

    def logits(self, encoded: Encoded) -> np.ndarray:
        each = [predict(encoded) for predict in self._predictors]
        return self.trained.calibration(np.mean(each, axis=0, dtype=np.float64))

    def table(self) -> np.ndarray:
        """The first network's table, with each known picture's vector in the row of its name.

        The unknown row, which a new picture gets, holds their mean.
        """
        network = self.trained.networks[0]
        table = np.array(network.table.numpy())
        fields = towers.of(network.schema)
        for field, tower, bank in zip(fields, network.towers, self.gallery.banks, strict=True):
            first, size, _ = network.schema.block(field.name)
            seen = [tower(np.asarray(bank[i : i + 64])).numpy() for i in range(0, len(bank), 64)]
            vectors = np.pad(np.concatenate(seen), [(0, 0), (network.weight_columns, 0)])
            table[first + RESERVED : first + size] = (
                table[first + UNKNOWN] + vectors[: size - RESERVED]
            )
            table[first + UNKNOWN] += vectors.mean(axis=0)
        return table
