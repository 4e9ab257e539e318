"""The example jobs learn what their simulated logs plant, in both engines."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import clickforest
from clickforest.pipeline.measures.metrics import auc

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.yaml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clickforest.simulate(f"{example.stem}.csv", 20_000, kind=example.stem)
    quick = ["train.search=false", "train.epochs=8", "forest.trees=25"]
    clickforest.run(shutil.copy(example, tmp_path), "run", quick)
    later = clickforest.simulate("later.csv", 3000, seed=1, kind=example.stem)
    click, chance = pd.read_csv(later)[["click", "probability"]].to_numpy().T
    for engine in ("savedmodel", "forest"):
        scores = clickforest.predict("run", later, engine)
        assert auc(click, scores) - 0.5 > 0.6 * (auc(click, chance) - 0.5)
