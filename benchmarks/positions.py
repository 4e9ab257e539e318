"""Three ways to treat a slot's column, on a simulated log whose old ranker put good items first.

python -m benchmarks.positions [--pages 6000] [--seeds 3]
"""

import argparse
import tempfile

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score

import clickforest
from clickforest.cli.terminal import show
from clickforest.pipeline.measures.metrics import sigmoid

USERS, ITEMS, SLOTS = 100, 200, 8
WAYS = {"position": {"slot": "position"}, "a feature": {"slot": "numeric"}, "dropped": {}}


def simulated(pages: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The log, and each user's true relevance of each item."""
    random = np.random.default_rng(seed)
    taste = random.normal(size=(USERS, 2)) @ random.normal(size=(2, ITEMS))
    logits = random.normal(size=ITEMS) + 0.4 * taste - 0.5
    favour = random.normal(size=ITEMS)  # the old ranker's mistakes

    user = random.integers(USERS, size=(pages, 1))
    item = np.array([random.choice(ITEMS, SLOTS, replace=False) for _ in range(pages)])
    liked = logits[user, item] + favour[item] + random.normal(0, 0.5, item.shape)
    item = np.take_along_axis(item, np.argsort(-liked), axis=1)
    slot = np.arange(1, SLOTS + 1)
    click = random.random(item.shape) < sigmoid(logits[user, item]) / slot
    columns = np.broadcast_arrays(user, item, slot, click.astype(int))
    names = ["user", "item", "slot", "click"]
    log = pd.DataFrame({name: each.ravel() for name, each in zip(names, columns, strict=True)})
    return log, sigmoid(logits)


def ndcg(log: pd.DataFrame, relevance: np.ndarray, slot_feature: dict[str, str]) -> float:
    """Of each user's ranking of all items, scored as in the first slot."""
    features = {"user": "categorical", "item": "categorical"} | slot_feature
    user, item = np.indices(relevance.shape).reshape(2, -1)
    rows = pd.DataFrame({"user": user, "item": item, "slot": 1})
    with tempfile.TemporaryDirectory() as folder:
        clickforest.forest({"data": {"train": log}, "label": "click", "features": features}, folder)
        scores = clickforest.load(folder).score_many(rows)
    return ndcg_score(relevance, scores.reshape(relevance.shape), k=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=3)
    given, lines = parser.parse_args(), []
    for seed in range(given.seeds):
        log, relevance = simulated(given.pages, seed)
        lines.append([str(seed), *(f"{ndcg(log, relevance, way):.4f}" for way in WAYS.values())])
    show(["seed", *WAYS], lines, "NDCG@10 against the true relevance")


if __name__ == "__main__":
    main()
