"""Made-up logs whose signal lies in combinations of ids, which only counting can find."""

import numpy as np
import pandas as pd

from clickforest.pipeline.measures.metrics import sigmoid

IDS = {"a": 30, "b": 30, "c": 6, "d": 6, "e": 6, "rare": 20_000}
FEATURES = {**dict.fromkeys(IDS, "categorical"), "x": "numeric"}


def log(rows, seed=0, shift=0.0):
    """`logit` has an effect for each cell of a and b, one for each of c, d and e, and a step."""
    effects, random = np.random.default_rng(99), np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(size, size=rows) for name, size in IDS.items()})
    frame["x"] = random.normal(size=rows).round(3)
    pair, triple = effects.choice([-1.2, 1.2], (30, 30)), effects.choice([-1, 1], (6, 6, 6))
    logit = pair[frame.a, frame.b] + triple[frame.c, frame.d, frame.e] + (frame.x.abs() > 1)
    frame["logit"] = logit - 1 + shift
    frame["click"] = (random.random(rows) < sigmoid(frame.logit.to_numpy())).astype(int)
    frame["amount"] = 100 + 10 * (frame.logit + random.normal(size=rows))
    return frame


def job(data, **changes):
    """A quick one. `data` is the training rows, or the whole section."""
    return {
        "data": data if isinstance(data, dict) else {"train": data},
        "label": "click",
        "features": FEATURES,
        "model": "lr",
        "train": {"search": False, "epochs": 2, "batch_size": 256, "xla": False},
        "forest": {"trees": 60, "rate": 0.15, "fuzzify": False},
    } | changes
