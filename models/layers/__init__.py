"""Keras's layers and ours, imported on first use, so that reading a job needs no TensorFlow."""

import importlib
from typing import Any

_MODULES = {
    "basic": ("Bias", "join", "ops"),
    "perceptron": ("mlp", "mlp_logit"),
    "dropout": ("Dropout",),
    "dice": ("Dice",),
    "pairs": ("PairwiseSum", "InnerProducts", "OuterProducts", "PairAttention"),
    "attention": ("HistoryAttention", "WeightedSum"),
    "self_attention": ("CandidateSelfAttention",),
    "recurrent": ("HistoryGRU", "AUGRU"),
}


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return getattr(importlib.import_module("keras.layers"), name)
