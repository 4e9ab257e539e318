import gc

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    """With TensorFlow loaded, each takes longer than these tiny models do."""
    monkeypatch.setattr(gc, "collect", lambda *_: 0)


@pytest.fixture(scope="package")
def frame():
    """The label depends on `a` and `b` only together, which `lr` cannot learn."""
    random = np.random.default_rng(0)
    a, b = random.integers(4, size=(2, 3000))
    truth = np.where((a + b) % 2, 0.85, 0.15)
    return pd.DataFrame({"a": a, "b": b, "click": (random.random(3000) < truth).astype(int)})


@pytest.fixture(scope="package")
def small(frame):
    return {
        "data": {"train": frame[:2400], "valid": frame[2400:], "test_fraction": 0},
        "label": "click",
        "features": {"a": "categorical", "b": "categorical"},
        "model": {"name": "deepfm", "width": 4, "init": 0.1, "hidden": [16]},
        "train": {"epochs": 4, "batch_size": 128, "search": False, "dense": {"rate": 0.01}},
    }
