"""Which models are worth a try on given features. This module does not import TensorFlow."""

from collections.abc import Collection
from contextlib import suppress

from clickforest.models.registry import check_features
from clickforest.pipeline.features import Feature
from clickforest.runtime.errors import UserError

# The most promising first, and each unlike those before it. All of them have embeddings.
_PROMISING = ("din", "deepfm", "deep_crossing", "ipnn", "dcn_v2", "wide_deep")


def suited(features: Collection[Feature], names: tuple[str, ...] = _PROMISING) -> list[str]:
    """Those of `names` that take the features."""
    found = []
    for name in names:
        with suppress(UserError):
            check_features(name, features)
            found.append(name)
    return found


def promising(features: Collection[Feature]) -> list[str]:
    """Never empty: if every model refuses the features, the last one says why."""
    check_features(_PROMISING[-1], features)
    return suited(features)
