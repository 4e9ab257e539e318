"""Options of models and of training. This module does not import TensorFlow."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from clickforest.runtime.settings import Settings


class ModelOptions(Settings):
    name: str = ""
    recipe: Literal["default", "published"] = "default"
    """`published` starts from the paper's settings."""
    width: int = Field(16, ge=1, le=4096)
    """Of an embedding. Left open, it is up to 64 for a log with few fields and few ids."""
    init: NonNegativeFloat = 0.01
    """The deviation of the first embeddings."""


class MLPOptions(ModelOptions):
    hidden: list[PositiveInt] = Field([256, 128], min_length=1)
    activation: Literal["relu", "tanh", "prelu", "dice"] = "relu"
    dropout: float = Field(0.0, ge=0, lt=1)
    batch_norm: bool = False


class OptimizerOptions(Settings):
    """Penalties are on the loss summed over the training rows, as in scikit-learn."""

    name: Literal["sgd", "momentum", "adagrad", "adam", "ftrl"] = "adagrad"
    rate: PositiveFloat | None = None
    momentum: float = Field(0.9, ge=0, lt=1)
    prior: PositiveFloat = 1.0
    """Where AdaGrad's and FTRL's sum of squared gradients starts. It holds back rare ids."""
    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0
    l21: NonNegativeFloat = 0.0
    """On the length of each id's row, which it can set to zero as a whole."""
    l2_by_count: bool = False
    """Mini-batch aware L2: an id in the batch pays once, divided by its training count."""
    decay: NonNegativeFloat = 0.0
    """Weights shrink by exp(-decay) in each pass over the training rows."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given


class BMUF(Settings):
    block: PositiveInt = 20
    """Steps that each replica takes alone."""
    momentum: float | None = Field(None, ge=0, lt=1)
    """By default 1 - 1 / replicas."""


class TrainOptions(Settings):
    batch_size: PositiveInt | None = None
    """Over all replicas. By default from the number of rows."""
    epochs: PositiveFloat | None = None
    """The most passes over the training rows."""
    checks_per_epoch: PositiveInt | None = None
    patience: PositiveInt = 4
    """Checks without a better validation loss before training stops."""
    loss: Literal["log", "squared", "power"] | None = None
    """By default `log` for clicks and `squared` for regression; `power` is |error| ^ `power`."""
    power: float = Field(1.0, ge=1)
    wide: OptimizerOptions = OptimizerOptions()
    """For each id's linear weights."""
    embeddings: OptimizerOptions = OptimizerOptions()
    dense: OptimizerOptions = OptimizerOptions(name="adam")
    """For all other weights."""
    search: bool | None = None
    """Try a few strengths of the table's decay on validation rows. By default, on small logs."""
    forget: NonNegativeFloat = 0.02
    """An id seen c times is replaced by the unknown id with probability forget / (forget + c)."""
    hide: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = None
    """For each named field, the share of training rows in which its id is replaced by the unknown
    one. In a job with counters, it is by default the share of validation rows with a new id."""
    average: float = Field(0.7, ge=0, lt=1)
    """The share that earlier checks keep in the running average of the weights."""
    calibrate: bool = True
    counts: bool | None = None
    """Add a count tower to the network, if validation rows show a gain. By default, unless the
    model's `recipe` is `published` or the loss is `power`."""
    warm_start: str | None = None
    """An earlier run's folder, which may be this run's own."""
    bmuf: BMUF | None = None
    mixed_precision: bool | None = None
    """By default, where the device multiplies in bfloat16 and the batches are large."""
    xla: bool | None = None
    """By default, from 10,000 training rows on: shorter runs do not repay compiling."""
    checkpoint_seconds: NonNegativeFloat = 60
    tensorboard: bool = False
