"""The result of training: one or more networks and their calibration, and how they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from clickforest.models.counts.tower import CountTower
from clickforest.models.fields import Tensor
from clickforest.models.manifest import NetworkManifest, TrainingRecord
from clickforest.models.network import MAIN_TASK, Network
from clickforest.models.registry import parse_model
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.label_set import label_folder
from clickforest.pipeline.measures.task import TASKS, Calibration, Task
from clickforest.runtime.settings import Settings


def load_arrays(path: Path) -> list[np.ndarray]:
    """As `np.savez(path, *arrays)` wrote them."""
    with np.load(path) as stored:
        return [stored[f"arr_{i}"] for i in range(len(stored))]


def set_weights(variables: Sequence[tf.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def build_network(
    record: TrainingRecord, weights: Sequence[np.ndarray], schema: Schema, task: Task
) -> Network:
    """In float32 and on one device, however it was trained."""
    network = Network(
        schema,
        parse_model(record.model),
        task,
        record.output,
        cnns=record.towers,
        heads=record.heads,
    )
    set_weights([network.table, *network.layer_weights], weights)
    return network


class LabelOutput(NamedTuple):
    """What makes a label's logit of the networks' column for it."""

    calibration: Calibration
    tower: CountTower | None = None


@dataclass
class Trained:
    networks: list[Network]
    outputs: list[LabelOutput]
    label_number: int = MAIN_TASK
    """The label that its methods are about."""
    hide: dict[str, float] | None = None
    """The first network's `train.hide`."""

    @property
    def calibration(self) -> Calibration:
        return self.outputs[self.label_number].calibration

    @property
    def tower(self) -> CountTower | None:
        return self.outputs[self.label_number].tower

    def of_label(self, number: int) -> "Trained":
        return replace(self, label_number=number)

    @property
    def schema(self) -> Schema:
        schema = self.networks[0].schema
        assert isinstance(schema, Schema), "a network from a .keras file has no vocabularies"
        return schema

    def calibrated_logit(self, outputs: Sequence[Tensor]) -> Tensor:
        """Each network's [rows, tasks], as arrays or tensors -> the label's logit [rows]."""
        total: Tensor = sum(outputs[1:], outputs[0])
        return self.calibration(total[:, self.label_number] / len(outputs))

    def with_counts(self, logits: np.ndarray, rows: Encoded) -> np.ndarray:
        """The SavedModel's logits, from the networks' calibrated ones."""
        return self.tower.blended(logits, rows) if self.tower else logits

    @classmethod
    def load(cls, folder: Path) -> "Trained":
        manifest, schema = NetworkManifest.read(folder), Schema.load(folder / "schema")
        task, networks = TASKS[manifest.label.task], []
        for number, record in enumerate(manifest.members):
            weights = load_arrays(folder / f"weights-{number}.npz")
            with Settings.within(str(folder)):
                networks.append(build_network(record, weights, schema, task))
        outputs = []
        for number, own in enumerate(manifest.by_label):
            place = label_folder(folder, number)
            tower = CountTower.load(place, schema, own.tower) if own.tower else None
            outputs.append(LabelOutput(own.calibration, tower))
        return cls(networks, outputs, hide=manifest.members[0].train.hide)
