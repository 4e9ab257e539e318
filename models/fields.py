"""What a model is built from: the fields of a row, as Keras tensors."""

from functools import cached_property
from typing import Any, NamedTuple

from clickforest.models import layers
from clickforest.pipeline.encoding.schema import SchemaLayout, timelines
from clickforest.pipeline.measures.task import Task

Tensor = Any


class Timeline(NamedTuple):
    """Parallel histories of a batch, as one sequence of events with no padding."""

    items: Tensor
    """[events, histories * width]"""
    candidate: Tensor
    """[rows, histories * width]"""
    rows: Tensor
    """[events]: the row that each event belongs to."""
    age: Tensor
    """[events]: 0 for a row's newest event."""


def attended(schema: SchemaLayout) -> list[list[str]]:
    """The parallel histories that have a candidate."""
    parallel = timelines(schema.features.values())
    groups = [[n for n in names if schema.fields[n].block != n] for names in parallel]
    return [names for names in groups if names]


class Fields:
    """Only what a model asks for is looked up, so `lr` has no embeddings and `mf` no weights."""

    def __init__(self, schema: SchemaLayout, width: int, task: Task) -> None:
        self.schema, self.width, self.task = schema, width, task
        self.names = [field.name for field in (*schema.singles, *schema.lists)]
        self.inputs: dict[str, Tensor] = {}
        self.weight_init = 0.0

    def _input(self, name: str, *shape: int, dtype: str = "float32") -> Tensor:
        if name not in self.inputs:
            self.inputs[name] = layers.Input(shape, dtype=dtype, name=name)
        return self.inputs[name]

    def weights(self, count: int = 1, init: float = 0.0) -> Tensor:
        """[rows, fields, count]: each id's own weights, apart from its embedding."""
        self.weight_init = init
        return self._input("weights", len(self.names), count)

    @property
    def vectors(self) -> Tensor:
        """[rows, fields, width], with lists pooled."""
        return self._input("vectors", len(self.names), self.width)

    @property
    def values(self) -> list[Tensor]:
        """The scaled numbers as one [rows, values] tensor, or nothing if there are none."""
        return [self._input("values", len(self.schema.values))] if self.schema.values else []

    def summed_weights(self, count: int, init: float = 0.0) -> Tensor:
        """[rows, count]: linear models over the ids and the values."""
        total = layers.ops.sum(self.weights(count, init), axis=1)
        for values in self.values:
            total += layers.Dense(count, use_bias=False, kernel_initializer="zeros")(values)
        return total

    @cached_property
    def linear(self) -> Tensor:
        """[rows, 1]: the logit of logistic regression."""
        return layers.Bias()(self.summed_weights(1))

    @cached_property
    def stacked(self) -> Tensor:
        """[rows, fields * width + values]"""
        return layers.join([layers.Flatten()(self.vectors), *self.values])

    def select(self, names: list[str]) -> Tensor:
        """[rows, len(names), width]"""
        return layers.ops.take(self.vectors, [self.names.index(name) for name in names], axis=1)

    @cached_property
    def timelines(self) -> list[Timeline]:
        return [
            Timeline(
                self._input(f"items{i}", len(names) * self.width),
                layers.Flatten()(self.select([self.schema.fields[name].block for name in names])),
                self._input(f"rows{i}", dtype="int32"),
                self._input(f"age{i}", dtype="int32"),
            )
            for i, names in enumerate(attended(self.schema))
        ]
