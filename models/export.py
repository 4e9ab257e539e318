"""The SavedModel: raw values in, a calibrated score out, in plain TensorFlow ops."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from clickforest.models.counts.tower import CountTower
from clickforest.models.fields import Tensor
from clickforest.models.network import Batch
from clickforest.models.trained import Trained
from clickforest.pipeline.counting import graph as count_graph
from clickforest.pipeline.encoding import feeds, graph
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.label_set import SCORE, LabelSet
from clickforest.pipeline.stored import tfrecord


def raw_batch(trained: Trained, tables: Any, inputs: Mapping[str, Tensor]) -> Batch:
    """A network's batch, from raw columns. Each distinct picture is decoded once."""
    ids, values, lists = graph.encode(trained.schema, tables, inputs)
    pictures = []
    for field, encoder in trained.networks[0].image_fields():
        files, shown = tf.unique(inputs[field.name])
        pictures.append((encoder.from_files(files), tf.where(inputs[field.name] == "", -1, shown)))
    return {"ids": ids, "values": values, "lists": lists, "pictures": pictures}


def _tower_logit(
    tower: CountTower, schema: Schema, words: Tensor, inputs: Mapping[str, Tensor], batch: Batch
) -> Tensor:
    """As `CountTower.logits`."""
    x, encoding = batch["values"], (schema, inputs, batch["ids"], batch["lists"])
    if combinations := tower.design.combinations:
        x = tf.concat([x, count_graph.columns(words, combinations, *encoding)], 1)
    linear, layer = tower.linear.astype(np.float32), tower.hidden
    hidden = tf.nn.relu(tf.matmul(x, layer[:-2]) + layer[-2])
    return tf.linalg.matvec(x, linear[:-1]) + linear[-1] + tf.linalg.matvec(hidden, layer[-1])


def export(
    trained: Trained, labels: LabelSet, folder: Path, warm_up: Mapping[str, np.ndarray]
) -> None:
    """`warm_up` has a feed for each column."""
    schema, module = trained.schema, tf.Module()
    module.tables = graph.lookup_tables(schema)
    # Bare variables: tracking the layers would store Keras's own functions too.
    module.weights = [v.value for network in trained.networks for v in network.variables]
    towers = {
        n: own.tower for n, own in enumerate(trained.outputs) if own.tower and own.tower.is_used
    }
    module.counts = {str(n): count_graph.lookup_table(tower.table) for n, tower in towers.items()}
    names = feeds.input_names(schema)
    specs = {
        c: tf.TensorSpec(f.tensor_shape(), f.tensor_type, names[c])
        for c, f in schema.inputs.items()
    }

    def score(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        batch = raw_batch(trained, module.tables, inputs)
        outputs, scores = [network.call(batch) for network in trained.networks], []
        for number, task in enumerate(labels.tasks):
            logit = trained.of_label(number).calibrated_logit(outputs)
            if tower := towers.get(number):
                own = _tower_logit(tower, schema, module.counts[str(number)], inputs, batch)
                logit = tower.design.blend(logit, own)
            scores.append(keras.activations.get(task.activation)(logit))
        if labels.is_plain:
            return {SCORE: scores[0]}
        scores = labels.overall(scores)
        by_label = zip(feeds.output_names(labels.names), scores, strict=True)
        return {SCORE: labels.score(scores), **dict(by_label)}

    groups = feeds.packed_groups(schema)
    packed_specs = [
        tf.TensorSpec([None, len(columns)], specs[columns[0]].dtype, f"part{i}")
        if schema.inputs[columns[0]].packs
        else tf.TensorSpec.from_spec(specs[columns[0]], f"part{i}")
        for i, columns in enumerate(groups)
    ]

    def packed(*parts: Tensor) -> dict[str, Tensor]:
        inputs: dict[str, Tensor] = {}
        for columns, part in zip(groups, parts, strict=True):
            tensors = tf.unstack(part, axis=1) if schema.inputs[columns[0]].packs else [part]
            inputs.update(zip(columns, tensors, strict=True))
        return score(inputs)

    def by_column(*given: Tensor) -> dict[str, Tensor]:
        return score(dict(zip(specs, given, strict=True)))

    usual = [column for column in specs if not schema.inputs[column].is_position]

    def without_position(*given: Tensor) -> dict[str, Tensor]:
        blank = tf.fill(tf.shape(given[0])[:1], np.nan)
        return score(dict.fromkeys(specs, blank) | dict(zip(usual, given, strict=True)))

    def examples(serialized: Tensor) -> dict[str, Tensor]:
        features = {name: feature.example_spec() for name, feature in schema.inputs.items()}
        parsed = tf.io.parse_example(serialized, features)
        return score({name: f.from_example(parsed[name]) for name, f in schema.inputs.items()})

    trace = partial(tf.function, autograph=False)
    examples_spec = tf.TensorSpec([None], tf.string, "examples")
    signatures = {
        "serving_default": trace(without_position).get_concrete_function(*map(specs.get, usual)),
        "examples": trace(examples).get_concrete_function(examples_spec),
        "packed": trace(packed).get_concrete_function(*packed_specs),
    }
    if schema.position:
        signatures["at_position"] = trace(by_column).get_concrete_function(*specs.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
    _write_warm_up(folder, {names[column]: warm_up[column] for column in usual})


def _write_warm_up(folder: Path, inputs: Mapping[str, np.ndarray]) -> None:
    """PredictionLogs, which TensorFlow Serving replays before it takes traffic."""
    (folder / "assets.extra").mkdir()
    with (folder / "assets.extra" / "tf_serving_warmup_requests").open("wb") as file:
        for rows in (slice(1), slice(None)):
            log = tfrecord.message("PredictionLog")()
            log.predict_log.request.model_spec.signature_name = "serving_default"
            for name, feed in inputs.items():
                tensor = tf.make_tensor_proto(feed[rows]).SerializeToString()
                log.predict_log.request.inputs.add(key=name, tensor=tensor)
            file.write(tfrecord.frame(log.SerializeToString()))
