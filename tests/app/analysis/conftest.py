import numpy as np
import pandas as pd
import pytest
from PIL import Image

import clickforest


@pytest.fixture(scope="session")
def later(tmp_path_factory):
    return clickforest.simulate(tmp_path_factory.mktemp("later") / "later.csv", 6000, seed=5)


@pytest.fixture(scope="session")
def linear(job, tmp_path_factory):
    """`lr` on ids alone, so that a row's logit is a sum of exported weights. It has no forest."""
    features = dict.fromkeys(["item", "site", "device"], "categorical")
    train = {"epochs": 1, "search": False, "counts": False}
    changed = {"model": "lr", "features": features, "train": train}
    clickforest.train(job | changed, folder := tmp_path_factory.mktemp("linear"))
    return folder


@pytest.fixture(scope="session")
def pictured(tmp_path_factory):
    """A run of DIN and its rows, whose clicks depend on the picture's redness and nothing else."""
    folder, random, rows = tmp_path_factory.mktemp("pictured"), np.random.default_rng(0), 3000
    for number in range(40):
        pixels = random.integers(60, 120, (16, 16, 3)) + np.array([120 * (number % 2), 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    picture = random.integers(40, size=rows)
    frame = pd.DataFrame(
        {
            "click": (random.random(rows) < 0.1 + 0.7 * (picture % 2)).astype(int),
            "item": [f"i{n}" for n in random.integers(8, size=rows)],
            "past": [
                "|".join(f"i{n}" for n in random.integers(8, size=k % 6)) for k in range(rows)
            ],
            "picture": [f"{number}.png" for number in picture],
        }
    )
    frame.to_csv(folder / "log.csv", index=False)
    job = {
        "data": {"train": str(folder / "log.csv")},
        "label": "click",
        "features": {
            "item": "categorical",
            "past": {"kind": "sequence", "of": "item", "max_length": 4},
            "picture": {"kind": "image", "size": 16},
        },
        "model": {"name": "din", "width": 4, "hidden": [8], "attention": [4], "activation": "relu"},
        "train": {"epochs": 4, "search": False, "batch_size": 64, "dense": {"rate": 0.01}},
        "forest": {"trees": 5},
    }
    clickforest.run(job, folder / "run")
    return folder, frame
