"""A model's layers, joined to the one embedding table and to the image towers."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import towers
from clickforest.models.fields import Fields, Tensor, attended
from clickforest.models.options import ModelOptions
from clickforest.models.registry import models
from clickforest.pipeline.encoded import Encoded
from clickforest.pipeline.lexicon import UNKNOWN
from clickforest.pipeline.schema import Schema

Batch = Mapping[str, Any]
"""`ids` and `values` as in `Encoded`; `lists`, each list field's lengths and items; and
`pictures`, each image field's distinct pictures and the one that each row shows, or -1."""


def batch_of(encoded: Encoded) -> dict[str, Any]:
    return {"ids": encoded.ids, "values": encoded.values, "lists": encoded.lists(), "pictures": []}


class Network(keras.Model):
    """Batch -> [rows] of logits, or of targets in regression.

    A table row holds an id's linear weights, then its embedding. `head` holds all other layers,
    and takes what was looked up, so that training can stand the touched rows in for the table.
    """

    def __init__(
        self,
        schema: Schema,
        options: ModelOptions,
        regression: bool = False,
        shift: float = 0.0,
        scale: float = 1.0,
        strategy: Any = None,
    ) -> None:
        """Each replica of `strategy` gets a copy of the layers, but not of the table."""
        super().__init__(name=options.name, autocast=False)
        self.schema, self.options, self.regression = schema, options, regression
        self.shift, self.scale = shift, scale
        fields = Fields(schema, options.width, regression)
        with strategy.scope() if strategy else nullcontext():
            logit = models()[options.name].build(fields, options)
            self.head = keras.Model(dict(fields.inputs), logit, name="head")
            self.takes = frozenset(fields.inputs)
            self.width = options.width if "vectors" in self.takes else 0
            self.towers = [towers.Tower(field.feature, self.width) for field in towers.of(schema)]
        self.weight_columns = fields.inputs["weights"].shape[2] if "weights" in self.takes else 0
        self.weight_init = fields.weight_init
        shape = (schema.rows, self.weight_columns + self.width)
        self.table = self.add_weight(shape, "zeros", "float32", autocast=False, name="table")
        self.built = True

    @property
    def layer_weights(self) -> list[Any]:
        """All weights but the table's."""
        return [*self.head.weights, *(w for tower in self.towers for w in tower.weights)]

    def table_rows(self, batch: Batch) -> Tensor:
        """Every id of a batch: the single fields row by row, then each list."""
        ids = batch["ids"]
        if self.towers:
            # A picture is known by its pixels, so all of them share one row.
            last = np.full(len(self.schema.singles), 2**31 - 1, np.int32)
            for field in towers.of(self.schema):
                last[field.slot] = self.schema.block(field.name).first + UNKNOWN
            ids = tf.minimum(ids, last)
        return tf.concat([tf.reshape(ids, [-1]), *(items for _, items in batch["lists"])], 0)

    def look_up(
        self, weights: Tensor, vectors: Tensor, index: Tensor, batch: Batch, training: bool = False
    ) -> dict[str, Tensor]:
        """The head's inputs. `index` leads from `table_rows` into `weights` and `vectors`."""
        count = tf.shape(batch["ids"])[0]
        sizes = [tf.size(batch["ids"]), *(tf.size(items) for _, items in batch["lists"])]
        singles, *items = tf.split(index, sizes)
        singles = tf.reshape(singles, [count, len(self.schema.singles)])
        rows = [_owners(lengths) for lengths, _ in batch["lists"]]

        def per_field(table: Tensor) -> Tensor:
            pooled = [_means(table, *pair, count) for pair in zip(items, rows, strict=True)]
            parts = [tf.gather(table, singles), *(vector[:, None] for vector in pooled)]
            return tf.concat(parts, 1)

        inputs = {"values": tf.convert_to_tensor(batch["values"])}
        if self.weight_columns:
            inputs["weights"] = per_field(weights)
        if self.width:
            inputs["vectors"] = per_field(vectors)
        for field, tower, (pictures, shown) in zip(
            towers.of(self.schema), self.towers, batch["pictures"], strict=True
        ):
            seen = tf.cast(tower(pictures, training=training), tf.float32)
            seen = tf.gather(tf.pad(seen, [[1, 0], [0, 0]]), shown + 1)
            place = tf.one_hot(field.slot, len(self.schema.fields))
            inputs["vectors"] += seen[:, None] * place[:, None]
        for i, names in enumerate(attended(self.schema) if "items0" in self.takes else []):
            slots = [self.schema.fields[name].slot for name in names]
            owners, ends = rows[slots[0]], tf.cumsum(batch["lists"][slots[0]][0])
            events = tf.gather(vectors, tf.stack([items[slot] for slot in slots], 1))
            inputs[f"items{i}"] = tf.reshape(events, [-1, len(slots) * self.width])
            inputs[f"rows{i}"] = owners
            inputs[f"age{i}"] = tf.gather(ends, owners) - 1 - tf.range(tf.size(owners))
        return {name: inputs[name] for name in sorted(self.takes)}

    def head_inputs(self, batch: Batch) -> dict[str, Tensor]:
        found = tf.gather(self.table.value, ids := self.table_rows(batch))
        weights, vectors = tf.split(found, [self.weight_columns, self.width], 1)
        return self.look_up(weights, vectors, tf.range(tf.size(ids)), batch)

    def finish(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        logit = tf.cast(self.head(dict(inputs), training=training), tf.float32)
        return logit[:, 0] * self.scale + self.shift

    def call(self, batch: Batch) -> Tensor:
        return self.finish(self.head_inputs(batch))

    def batch_spec(self) -> dict[str, Any]:
        run = tf.TensorSpec([None], tf.int32)
        return {
            "ids": tf.TensorSpec([None, len(self.schema.singles)], tf.int32),
            "values": tf.TensorSpec([None, len(self.schema.values)]),
            "lists": [(run, run) for _ in self.schema.lists],
            "pictures": [(tower.spec, run) for tower in self.towers],
        }


def _means(table: Tensor, items: Tensor, owners: Tensor, count: Tensor) -> Tensor:
    """With no items at all, this op's gradient is uninitialised memory, so it gets a spare one."""
    items, owners = tf.concat([items, [0]], 0), tf.concat([owners, [count]], 0)
    return tf.sparse.segment_mean(table, items, owners, num_segments=count + 1)[:-1]


def _owners(lengths: Tensor) -> Tensor:
    """[2, 0, 1] -> [0, 0, 2], in far fewer ops than tf.repeat."""
    total = tf.reduce_sum(lengths)
    ended = tf.math.unsorted_segment_sum(tf.ones_like(lengths), tf.cumsum(lengths), total + 1)
    return tf.cumsum(ended[:-1])
