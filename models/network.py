"""A model's layers, joined to the one embedding table and to the image towers."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import image_encoder
from clickforest.models.fields import Fields, Tensor, attended
from clickforest.models.lists import ListField
from clickforest.models.manifest import OutputScale
from clickforest.models.options import ModelOptions
from clickforest.models.registry import models
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.layout.vocabulary import UNKNOWN
from clickforest.pipeline.measures.task import CLICK, Task

Batch = Mapping[str, Any]
"""`ids` and `values` as in `Encoded`; `lists`, each list field's lengths and items; and
`pictures`, each image field's distinct pictures and the one that each row shows, or -1."""


def batch_of(encoded: Encoded) -> dict[str, Any]:
    return {"ids": encoded.ids, "values": encoded.values, "lists": encoded.lists(), "pictures": []}


class Network(keras.Model):
    """Batch -> [rows] of logits, or of targets in regression.

    A table row holds an id's linear weights, then its embedding. `body` holds all other layers,
    and takes what was looked up, so that training can stand the touched rows in for the table.
    """

    def __init__(
        self,
        schema: Schema,
        options: ModelOptions,
        task: Task = CLICK,
        output: OutputScale = OutputScale(),  # noqa: B008
        strategy: Any = None,
    ) -> None:
        """Each replica of `strategy` gets a copy of the layers, but not of the table."""
        super().__init__(name=options.name, autocast=False)
        self.schema, self.options, self.task = schema, options, task
        self.shift, self.scale = output
        fields = Fields(schema, options.width, task)
        with strategy.scope() if strategy else nullcontext():
            logit = models()[options.name].build(fields, options)
            self.body = keras.Model(dict(fields.inputs), logit, name="head")
            self.takes = frozenset(fields.inputs)
            self.width = options.width if "vectors" in self.takes else 0
            self.image_encoders = [
                image_encoder.ImageEncoder(field.feature, self.width)
                for field in image_encoder.fields_of(schema)
            ]
        self.weight_columns = fields.inputs["weights"].shape[2] if "weights" in self.takes else 0
        self.weight_init = fields.weight_init
        shape = (schema.rows, self.weight_columns + self.width)
        self.table = self.add_weight(shape, "zeros", "float32", autocast=False, name="table")
        self.last_rows = np.full(len(schema.singles), 2**31 - 1, np.int32)
        """Caps each single field's ids. A picture is known by its pixels, so all share one row."""
        for field in image_encoder.fields_of(schema):
            self.last_rows[field.slot] = schema.block(field.name).first + UNKNOWN
        self.built = True

    @property
    def layer_weights(self) -> list[Any]:
        """All weights but the table's."""
        return [
            *self.body.weights,
            *(w for encoder in self.image_encoders for w in encoder.weights),
        ]

    def look_up(
        self, table: Sequence[Tensor], batch: Batch, training: bool = False
    ) -> dict[str, Tensor]:
        """The head's inputs. The batch's ids lead into `table`: one tensor, or its two halves."""

        def halves(found: list[Tensor]) -> list[Tensor]:
            cut = self.weight_columns
            return found if len(found) == 2 else [found[0][..., :cut], found[0][..., cut:]]

        lists = [ListField(lengths, items, table, training) for lengths, items in batch["lists"]]
        weights, vectors = halves(
            [
                tf.concat([tf.gather(part, batch["ids"]), *(f.means[i] for f in lists)], 1)
                for i, part in enumerate(table)
            ]
        )
        values = tf.convert_to_tensor(batch["values"])
        inputs = {"weights": weights, "vectors": vectors, "values": values}
        for field, encoder, (pictures, shown) in zip(
            image_encoder.fields_of(self.schema),
            self.image_encoders,
            batch["pictures"],
            strict=True,
        ):
            seen = tf.cast(encoder(pictures, training=training), tf.float32)
            seen = tf.gather(tf.pad(seen, [[1, 0], [0, 0]]), shown + 1)
            place = tf.one_hot(field.slot, len(self.schema.fields))
            inputs["vectors"] += seen[:, None] * place[:, None]
        for i, names in enumerate(attended(self.schema) if "items0" in self.takes else []):
            parallel = [lists[self.schema.fields[name].slot] for name in names]
            inputs[f"items{i}"] = tf.concat([halves(f.found)[1] for f in parallel], 1)
            inputs[f"rows{i}"], inputs[f"age{i}"] = parallel[0].owners, parallel[0].ages()
        return {name: inputs[name] for name in sorted(self.takes)}

    def body_inputs(self, batch: Batch) -> dict[str, Tensor]:
        if self.image_encoders:
            batch = {**batch, "ids": tf.minimum(batch["ids"], self.last_rows)}
        return self.look_up([self.table.value], batch)

    def finish(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        logit = tf.cast(self.body(dict(inputs), training=training), tf.float32)
        return logit[:, 0] * self.scale + self.shift

    def call(self, batch: Batch) -> Tensor:
        return self.finish(self.body_inputs(batch))

    def batch_spec(self) -> dict[str, Any]:
        run = tf.TensorSpec([None], tf.int32)
        return {
            "ids": tf.TensorSpec([None, len(self.schema.singles)], tf.int32),
            "values": tf.TensorSpec([None, len(self.schema.values)]),
            "lists": [(run, run) for _ in self.schema.lists],
            "pictures": [(encoder.spec, run) for encoder in self.image_encoders],
        }
