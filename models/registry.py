"""The models by name, and which features each takes. This module does not import TensorFlow."""

import importlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from clickforest.models.fields import Tensor
from clickforest.models.options import ModelOptions
from clickforest.pipeline.features import Feature
from clickforest.runtime.errors import UserError, nearest, quoted

Logit = Tensor
"""A Keras tensor of shape [rows, tasks]."""
Build = TypeVar("Build", bound=Callable[..., Logit])


@dataclass(frozen=True)
class ModelSpec:
    build: Callable[..., Logit]
    options: type[ModelOptions]
    train: Mapping[str, object] = field(default_factory=dict)
    """Training options that differ from the general defaults."""
    published: Mapping[str, Any] = field(default_factory=dict)
    """The paper's options, with those of training under `train`."""
    refuses: Callable[[list[Feature]], str | None] | None = None
    """Why it cannot take these features, if so."""
    pretrain: str | None = None
    """The model that is trained first, to give this one its table."""


_MODELS: dict[str, ModelSpec] = {}
# The most promising first, and each unlike those before it. All of them have embeddings.
_PROMISING = ("din", "deepfm", "deep_crossing", "bst", "dien", "ipnn", "dcn_v2", "wide_deep")


def register(options: type[ModelOptions] = ModelOptions, **spec: Any) -> Callable[[Build], Build]:
    """Makes `function(fields, options) -> logit` a model, under the function's name."""

    def add(build: Build) -> Build:
        models()[build.__name__] = ModelSpec(build, options, **spec)
        return build

    return add


def models() -> dict[str, ModelSpec]:
    importlib.import_module("clickforest.models.zoo")
    return _MODELS


def parse_model(given: object) -> ModelOptions:
    """From a job file's entry: a name, or a mapping with `name` and options."""
    if isinstance(given, ModelOptions):
        return given
    entry = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = str(entry.get("name"))
    if name not in models():
        raise ValueError(f"unknown model {quoted(entry.get('name'))}; {nearest(name, models())}")
    model = models()[name]
    if entry.get("recipe") == "published":
        entry = {**{k: v for k, v in model.published.items() if k != "train"}, **entry}
    return model.options.model_validate(entry)


def _refusal(name: str, features: Collection[Feature]) -> str | None:
    if not any(feature.has_ids for feature in features):
        return "needs a feature with ids beside vectors"
    refuses = models()[name].refuses
    return refuses(list(features)) if refuses else None


def check_features(name: str, features: Collection[Feature]) -> None:
    reason = _refusal(name, features)
    if reason:
        raise UserError(f"the model {quoted(name)} {reason}")


def suited(features: Collection[Feature], names: tuple[str, ...] = _PROMISING) -> list[str]:
    """Those of `names` that take the features."""
    return [name for name in names if not _refusal(name, features)]


def promising(features: Collection[Feature]) -> list[str]:
    """Never empty: if every model refuses the features, the last one says why."""
    check_features(_PROMISING[-1], features)
    return suited(features)


def no_images(features: list[Feature]) -> str | None:
    """For models without embeddings, which have no place for a picture's vector."""
    for feature in features:
        if feature.holds_images:
            return f"has no embeddings, so it cannot take the image {quoted(feature.name)}"
    return None


def needs_pairs(features: list[Feature]) -> str | None:
    count = sum(feature.has_ids for feature in features)
    return "needs at least two features with ids" if count < 2 else None
