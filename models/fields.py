"""What a model is built from: the fields of a row, as Keras tensors."""

from functools import cached_property
from typing import Any, NamedTuple

from clickforest.models import layers
from clickforest.pipeline.encoding.schema import SchemaLayout, timelines
from clickforest.pipeline.measures.task import Task

Tensor = Any
_POSITION_SPEED = 4.0  # its effects are large and few, and must be learned before ids take them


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

    def __init__(self, schema: SchemaLayout, width: int, task: Task, labels: int = 1) -> None:
        self.schema, self.width, self.task, self.labels = schema, width, task, labels
        every = [*schema.singles, *schema.lists]
        self.names = [field.name for field in every if field is not schema.position]
        """A position is not among them."""
        self._places = [place for place, field in enumerate(every) if field is not schema.position]
        self._label_columns = labels if labels > 1 or schema.position else 0
        """The last of a row's linear weights, one for each label. They are not the model's own."""
        self.inputs: dict[str, Tensor] = {}
        self.weight_init = 0.0

    def _input(self, name: str, *shape: int, dtype: str = "float32") -> Tensor:
        if name not in self.inputs:
            self.inputs[name] = layers.Input(shape, dtype=dtype, name=name)
        return self.inputs[name]

    def weights(self, count: int = 1, init: float = 0.0) -> Tensor:
        """[rows, fields, count]: each id's own weights, apart from its embedding."""
        self.weight_init = init
        every = self._by_field("weights", count + self._label_columns)
        return every[:, :, :count] if self._label_columns else every

    def _by_field(self, name: str, size: int) -> Tensor:
        every = self._input(name, len(self.schema.fields), size)
        return layers.ops.take(every, self._places, axis=1) if self.schema.position else every

    def label_weights(self) -> Tensor:
        """[rows, labels]: a linear model of the ids for each. Ask only once the model is built."""
        return layers.ops.sum(self._by_field("weights", self.labels)[:, :, -self.labels :], axis=1)

    def position_effects(self) -> Tensor | None:
        """[rows, labels]. Likewise."""
        if self.schema.position is None:
            return None
        every = self._input("weights", len(self.schema.fields), self.labels)
        return _POSITION_SPEED * every[:, self.schema.position.slot, -self.labels :]

    @property
    def vectors(self) -> Tensor:
        """[rows, fields, width], with lists pooled."""
        return self._by_field("vectors", self.width)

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
