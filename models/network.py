"""The Keras model: a zoo model's layers, joined to the embedding table and the image encoders."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import image_encoder
from clickforest.models.fields import Fields, Tensor, attended
from clickforest.models.heads import with_heads
from clickforest.models.image_encoder import ImageEncoder
from clickforest.models.image_tower import Tower
from clickforest.models.layers.ragged import ListField
from clickforest.models.manifest import Head, OutputScale
from clickforest.models.options import ModelOptions
from clickforest.models.registry import models, parse_model
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Field, SchemaLayout
from clickforest.pipeline.features import parse_feature
from clickforest.pipeline.layout.vocabulary import UNKNOWN
from clickforest.pipeline.measures.task import CLICK, TASKS, Task

MAIN_TASK = 0
"""The main label's column of the outputs."""

ROW_TYPE = tf.int64
"""Of indices into a whole table. A GPU's gather and scatter multiply an index by the row's width in
the index's own type, so with int32 they go astray, in silence, past 2^31 elements."""

Batch = dict[str, Any]
"""`ids` and `values` as in `Encoded`; `lists`, each list field's lengths and items; and
`pictures`, each image field's distinct pictures and the one that each row shows, or -1."""


def batch_of(encoded: Encoded) -> Batch:
    lists = tuple(encoded.lists())
    return {"ids": encoded.ids, "values": encoded.values, "lists": lists, "pictures": ()}


@dataclass(frozen=True)
class _Untracked:
    """Keras would rebuild a tuple attribute's items as lists of its own."""

    value: tuple[Head, ...]


@keras.saving.register_keras_serializable("clickforest")
class Network(keras.Model):
    """Batch -> [rows, tasks] of logits before calibration, or of targets in regression.

    The column of a label that comes `after` another is its logit where that one has happened.

    A table row holds an id's linear weights, then its embedding. `body` holds all other layers,
    and takes what was looked up, so that training can pass it only the rows that a batch touches.
    """

    def __init__(
        self,
        schema: SchemaLayout,
        options: ModelOptions,
        task: Task = CLICK,
        output: OutputScale = OutputScale(),  # noqa: B008
        strategy: tf.distribute.Strategy | None = None,
        cnns: Mapping[str, keras.Model | Tower] | None = None,
        heads: Sequence[Head] = (),
    ) -> None:
        """Each replica of `strategy` gets a copy of the layers, but not of the table. `cnns` are
        those of a stored model, by image field, so that it needs no pretrained files."""
        super().__init__(name=options.name, autocast=False)
        self.supports_jit = False  # `fit` would compile anew for each number of list items
        self.schema, self.options, self.task = schema, options, task
        self.shift, self.scale = output
        self._heads, self.labels = _Untracked(tuple(heads)), len(heads) or 1
        fields = Fields(schema, options.width, task, self.labels)
        with strategy.scope() if strategy else nullcontext():
            logit = with_heads(models()[options.name].build(fields, options), fields)
            self.body = keras.Model(dict(fields.inputs), logit, name="body")
            self.body_keys = frozenset(fields.inputs)
            self.width = options.width if "vectors" in self.body_keys else 0
            self.image_encoders = [
                ImageEncoder(field.feature, self.width, cnns.get(field.name) if cnns else None)
                for field in image_encoder.fields_of(schema)
            ]
        self.weight_columns = fields.inputs["weights"].shape[2] if "weights" in fields.inputs else 0
        self.weight_init = fields.weight_init
        shape = (schema.rows, self.weight_columns + self.width)
        self.table = self.add_weight(shape, "zeros", "float32", autocast=False, name="table")
        self.last_rows = np.full(len(schema.singles), 2**31 - 1, np.int32)
        """Caps each single field's ids. A picture is known by its pixels, so all share one row."""
        for field, _ in self.image_fields():
            self.last_rows[field.slot] = schema.blocks[field.block].first + UNKNOWN
        self.built = True

    @property
    def heads(self) -> tuple[Head, ...]:
        """Empty for one label."""
        return self._heads.value

    def get_config(self) -> dict[str, object]:
        """It has the vocabularies' sizes but not their tokens, since a network takes ids."""
        cnns = {field.name: encoder.cnn for field, encoder in self.image_fields()}
        return {
            "features": [f.model_dump(mode="json") for f in self.schema.features.values()],
            "vocabulary_sizes": self.schema.vocabulary_sizes,
            "model": self.options.model_dump(mode="json"),
            "task": self.task.name,
            "output": [self.shift, self.scale],
            "heads": [list(head) for head in self.heads],
            "cnns": keras.saving.serialize_keras_object(cnns),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Network":
        config = keras.saving.deserialize_keras_object(config)
        features = [parse_feature(entry["name"], entry) for entry in config["features"]]
        layout = SchemaLayout(features, config["vocabulary_sizes"])
        options, output = parse_model(config["model"]), OutputScale(*config["output"])
        heads = [Head(*head) for head in config.get("heads", ())]
        return cls(layout, options, TASKS[config["task"]], output, cnns=config["cnns"], heads=heads)

    def image_fields(self) -> list[tuple[Field, ImageEncoder]]:
        return list(zip(image_encoder.fields_of(self.schema), self.image_encoders, strict=True))

    @property
    def towers(self) -> dict[str, Tower]:
        """The pretrained ones, by image field."""
        return {field.name: e.tower for field, e in self.image_fields() if e.tower}

    @property
    def layer_weights(self) -> list[keras.Variable]:
        """All weights but the table's."""
        return [weight for part in (self.body, *self.image_encoders) for weight in part.weights]

    def look_up(
        self, table: Sequence[Tensor], batch: Batch, training: bool = False
    ) -> dict[str, Tensor]:
        """The body's inputs. The batch's ids index `table`: one tensor, or its two halves."""

        def halves(found: list[Tensor]) -> list[Tensor]:
            cut = self.weight_columns
            return found if len(found) == 2 else [found[0][..., :cut], found[0][..., cut:]]

        lists = [ListField(lengths, items, table, training) for lengths, items in batch["lists"]]
        found = [
            tf.concat([tf.gather(half, batch["ids"]), *(f.means[i] for f in lists)], 1)
            for i, half in enumerate(table)
        ]
        weights, vectors = halves(found)
        for (field, encoder), (pictures, shown) in zip(
            self.image_fields(), batch["pictures"], strict=True
        ):
            by_picture = tf.cast(encoder(pictures, training=training), tf.float32)
            by_row = tf.gather(tf.pad(by_picture, [[1, 0], [0, 0]]), shown + 1)
            vectors += by_row[:, None] * tf.one_hot(field.slot, len(self.schema.fields))[:, None]
        values = tf.convert_to_tensor(batch["values"])
        inputs = {"weights": weights, "vectors": vectors, "values": values}
        for i, names in enumerate(attended(self.schema) if "items0" in self.body_keys else []):
            parallel = [lists[self.schema.fields[name].slot] for name in names]
            inputs[f"items{i}"] = tf.concat([halves(f.found)[1] for f in parallel], 1)
            inputs[f"rows{i}"], inputs[f"age{i}"] = parallel[0].owners, parallel[0].ages()
        return {name: inputs[name] for name in sorted(self.body_keys)}

    def body_inputs(self, batch: Batch, training: bool = False) -> dict[str, Tensor]:
        ids = tf.minimum(batch["ids"], self.last_rows) if self.image_encoders else batch["ids"]
        lists = [(lengths, tf.cast(items, ROW_TYPE)) for lengths, items in batch["lists"]]
        batch = {**batch, "ids": tf.cast(ids, ROW_TYPE), "lists": lists}
        return self.look_up([self.table.value], batch, training)

    def run_body(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        logits = tf.cast(self.body(dict(inputs), training=training), tf.float32)
        scales = self.heads or [self]
        return logits[:, : self.labels] * [s.scale for s in scales] + [s.shift for s in scales]

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        return self.run_body(self.body_inputs(batch, training), training)

    def batch_spec(self) -> Batch:
        integers = tf.TensorSpec([None], tf.int32)
        return {
            "ids": tf.TensorSpec([None, len(self.schema.singles)], tf.int32),
            "values": tf.TensorSpec([None, len(self.schema.values)]),
            "lists": tuple((integers, integers) for _ in self.schema.lists),
            "pictures": tuple((encoder.spec, integers) for encoder in self.image_encoders),
        }

    def example_spec(self) -> tuple[Batch, tf.TensorSpec, tf.TensorSpec]:
        """A batch, its labels and its rows' weights."""
        labels = tf.TensorSpec([None, self.labels])
        return self.batch_spec(), labels, labels if self.heads else tf.TensorSpec([None])
