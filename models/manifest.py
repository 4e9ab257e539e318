"""The manifests of a trained network and of a checkpoint. They need no TensorFlow."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, JsonValue

from clickforest.models.image_tower import Tower
from clickforest.models.options import TrainOptions
from clickforest.pipeline.counting.log import Folding
from clickforest.pipeline.label import Label
from clickforest.pipeline.layout.table import Tensor
from clickforest.pipeline.measures.task import Calibration
from clickforest.pipeline.stored.manifest import Manifest, Stored


class Check(Stored):
    """One pass over the validation rows during training."""

    step: int
    epoch: float
    train_loss: float | None
    valid_loss: float
    valid_auc: float | None


class OutputScale(NamedTuple):
    """A network gives `scale * its last layer + shift`, so that it starts at the mean label."""

    shift: float = 0.0
    scale: float = 1.0


class Head(NamedTuple):
    """One label of a network that has several."""

    task: str
    shift: float
    scale: float
    parent: int
    weight: float
    """Of its loss."""


class TrainingRecord(Stored):
    """How one network of a model was trained."""

    model: dict[str, JsonValue]
    """Its options as plain data, since a user's own model may not be registered."""
    train: TrainOptions
    output: Annotated[OutputScale, BeforeValidator(lambda stored: stored[-2:])]
    """Format 1 has a flag before the two."""
    heads: list[Head] = []
    strength: float
    """Multiplies the table's decay."""
    memory: int
    """How many rows the network has learned from, over its warm starts."""
    history: list[Check]
    parameters: int
    seconds: float = 0.0
    search: list[tuple[float, float]] = []
    """Each strength that was tried, and its validation loss."""
    number: int = 0
    """Its place in an ensemble, which changes its seed."""
    epochs: float = 0.0
    """How long the kept weights were trained."""
    images_damped: bool = False
    towers: dict[str, Tower] = {}
    """The pretrained ones, by image field."""
    pretraining: "TrainingRecord | None" = None

    @property
    def name(self) -> str:
        return str(self.model["name"])


class TowerDesign(Stored):
    """What validation rows chose for a network's count tower. A refit repeats it."""

    combinations: list[tuple[int, ...]]
    folding: Folding
    epochs: int
    weights: tuple[float, float] = (1.0, 0.0)
    """Of the network's logit and of the tower's."""
    intercept: float = 0.0

    def blend(self, network: Tensor, tower: Tensor) -> Tensor:
        return self.weights[0] * network + self.weights[1] * tower + self.intercept


class OtherLabel(Stored):
    """As `NetworkManifest` has them for the main label."""

    label: Label
    calibration: Calibration
    tower: TowerDesign | None


class NetworkManifest(Manifest):
    kind = "network"

    members: list[TrainingRecord]
    label: Label
    calibration: Calibration
    tower: TowerDesign | None = None
    others: list[OtherLabel] = []
    records: str = ""
    """The key of the records' content."""

    @property
    def by_label(self) -> list[OtherLabel]:
        main = OtherLabel(label=self.label, calibration=self.calibration, tower=self.tower)
        return [main, *self.others]


class CheckpointManifest(Manifest):
    kind = "checkpoint"

    history: list[Check]
