"""Fills in the training options that a job left open, from the model and the size of the log."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import models
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.measures.task import Task

VALID_ROWS = 200_000
"""The most rows that a check during training scores."""

_GENERAL = {
    "wide": {"name": "adagrad", "prior": 10.0},
    "embeddings": {"name": "adagrad", "rate": 0.15, "prior": 1.0, "decay": 1.0},
    "dense": {"name": "adam"},
}
_RATES = {
    "wide": {"adagrad": 0.05, "ftrl": 0.05, "adam": 0.001, "sgd": 0.3, "momentum": 0.3},
    "embeddings": {"adagrad": 0.15, "ftrl": 0.05, "adam": 0.001, "sgd": 1.0, "momentum": 1.0},
    "dense": {"adagrad": 0.02, "ftrl": 0.02, "adam": 0.001, "sgd": 0.05, "momentum": 0.05},
}


def _merged(*sources: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in sources:
        for key, value in source.items():
            if key in _RATES:
                value = {"name": value} if isinstance(value, str) else dict(value)
                before = dict(merged.get(key, {}))
                if value.get("name", before.get("name")) != before.get("name"):
                    before.pop("rate", None)  # a rate suits one optimizer only
                value = before | value
            merged[key] = value
    return merged


def sized(model: ModelOptions, schema: Schema) -> ModelOptions:
    """With few fields, each must carry more. A model that has a width of its own keeps it."""
    general = ModelOptions.model_fields["width"].default
    if "width" in model.model_fields_set or model.width != general or schema.rows > 1_000_000:
        return model
    width = int(np.clip(2 ** math.floor(math.log2(256 / len(schema.fields))), general, 64))
    return model.model_copy(update={"width": width})


def resolve(
    given: TrainOptions,
    model: ModelOptions,
    rows: Mapping[str, int],
    schema: Schema,
    task: Task,
    replicas: int = 1,
    bfloat16: str | None = None,
) -> TrainOptions:
    entry, train = models()[model.name], rows["train"]
    published = entry.published.get("train", {}) if model.recipe == "published" else {}
    stated = given.model_dump(exclude_unset=True)
    options = _merged(_GENERAL, entry.train)
    # Every field's embedding adds its noise to the logit, so with more fields each is held tighter.
    tightening = math.sqrt(max(len(schema.fields) / 4, 1))
    options["embeddings"]["rate"] /= tightening
    options["embeddings"]["decay"] *= tightening
    options = _merged(options, published, {k: v for k, v in stated.items() if v is not None})
    for group, rates in _RATES.items():
        options[group]["rate"] = options[group].get("rate") or rates[options[group]["name"]]
    # About two hundred steps an epoch.
    size = options.get("batch_size") or int(np.clip(2 ** round(math.log2(train / 200)), 32, 4096))
    size = math.ceil(size / replicas) * replicas
    options["batch_size"] = size
    # A check scores validation rows and passes over the whole table.
    check_cost = max(3 * min(rows["valid"], VALID_ROWS), schema.rows / 4)
    checks = int(np.clip(train / check_cost, 2, 50))
    # On a CPU, only these repay converting their inputs.
    pictures = any(field.feature.holds_images for field in schema.singles)
    large_products = size >= 2048 and hasattr(model, "hidden") and not pictures
    derived = {
        "loss": task.losses[0],
        "epochs": float(np.clip(20_000_000 / train, 2, 30)),
        "checks_per_epoch": checks,
        "search": train <= 1_000_000 and "decay" not in stated.get("embeddings", {}),
        "mixed_precision": bfloat16 == "GPU" or (bfloat16 == "CPU" and large_products),
        "xla": train >= 10_000,
    }
    return TrainOptions.model_validate(derived | options)
