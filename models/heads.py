"""Several labels on one network: a small head for each, and the loss that joins them."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from clickforest.models import layers
from clickforest.models.fields import Fields, Tensor
from clickforest.models.manifest import Head
from clickforest.pipeline.label_set import NO_PARENT
from clickforest.pipeline.measures.task import TASKS
from clickforest.pipeline.stored.records import Records

_HEAD_UNITS = 32
_SQUARED_ERROR = 0.125
"""Times this, an error in deviations has the curvature that the log loss has at even odds."""
_MOST_WEIGHT = 4.0


def heads_for(records: Records) -> list[Head]:
    """None for one label. A rare label's loss is small, so it is raised part of the way to the
    main one's: all of the way, its noise would drown the others."""
    if len(records.labels) == 1:
        return []
    heads, sizes = [], []
    for number, parent in enumerate(records.labels.parents):
        own, overall = records.of_label(number, given_parent=True), records.of_label(number)
        task, rate = own.task, float(np.clip(overall.mean, 1e-6, 1 - 1e-6))
        shift = float(task.inverse_link(np.array(own.mean)))
        entropy = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
        sizes.append(entropy if task.has_classes else np.log(2))
        weight = float(np.clip(np.sqrt(sizes[0] / sizes[-1]), 1 / _MOST_WEIGHT, _MOST_WEIGHT))
        weight *= 1 if task.has_classes else _SQUARED_ERROR
        heads.append(Head(task.name, shift, task.unit(own.manifest.deviation), parent, weight))
    return heads


def _last_hidden(tensor: Tensor) -> Iterator[Tensor]:
    """The inputs of the dense layers whose outputs are summed into a logit."""
    operation, node, _ = tensor._keras_history
    inputs = operation._inbound_nodes[node].input_tensors
    if isinstance(operation, keras.layers.Dense):
        yield inputs[0]
    elif all(len(each.shape) == 2 and each.shape[1] == 1 for each in inputs):
        for each in inputs:
            yield from _last_hidden(each)


def with_heads(logit: Tensor, fields: Fields) -> Tensor:
    """[rows, labels], from a model's own logit, which is the main label's.

    Each other label has linear weights of its own, and a small MLP on the model's last layers.
    """
    if logit.shape[1] < fields.labels:
        shared = [logit[:, :1], *_last_hidden(logit)]
        shared = layers.join([layers.ops.cast(each, "float32") for each in shared])
        others = [
            layers.Dense(1)(layers.Dense(_HEAD_UNITS, activation="relu")(shared))
            for _ in range(1, fields.labels)
        ]
        own = layers.ops.cast(layers.join(others), "float32") + fields.label_weights()[:, 1:]
        logit = layers.ops.concatenate([layers.ops.cast(logit[:, :1], "float32"), own], axis=1)
    effects = fields.position_effects()
    return logit if effects is None else logit[:, : fields.labels] + effects


def losses(heads: Sequence[Head], logits: Tensor, labels: Tensor) -> Tensor:
    """[rows, labels]. A label that follows another has the product of the two chances, over all
    impressions (ESMM; Ma et al., 2018). A number that follows one counts only where it happened.
    """
    found, log_chances = [], {}
    for number, head in enumerate(heads):
        logit, label = logits[:, number], labels[:, number]
        if not TASKS[head.task].has_classes:
            loss = tf.square((logit - label) / head.scale)
            loss *= 1.0 if head.parent == NO_PARENT else labels[:, head.parent]
        elif head.parent == NO_PARENT:
            log_chances[number], loss = (
                -tf.nn.softplus(-logit),
                tf.nn.softplus(logit) - label * logit,
            )
        else:
            log_chances[number] = chance = log_chances[head.parent] - tf.nn.softplus(-logit)
            against = tf.math.log(-tf.math.expm1(tf.minimum(chance, -1e-7)))
            loss = -label * chance - (1 - label) * against
        found.append(head.weight * loss)
    return tf.stack(found, 1)
