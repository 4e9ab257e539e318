"""What each feature kind costs the forest scorer, in each form that its values come in.

Every model has a categorical `item`, one more feature, random tables and no trees.
"""

import datetime
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from benchmarks.scorers import race
from clickforest.cli.terminal import show
from clickforest.models.forest import lightgbm_trees
from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.features import parse_feature
from clickforest.pipeline.label import Label
from clickforest.serving.forest.scorer import ForestScorer, LabelForest
from clickforest.serving.forest.stack import Stack
from clickforest.serving.manifest import VersionManifest

ROWS, CANDIDATES, WIDTH = 10_000, 500, 16
random = np.random.default_rng(0)


def ids(count: int) -> list[int]:
    return (100_000 ** random.random(count)).astype(int).tolist()


def moment() -> datetime.datetime:
    return datetime.datetime.fromtimestamp(int(random.integers(2**30)), datetime.UTC)


def sentence() -> str:
    return " ".join(f"Word{number:x}" for number in ids(8))


HISTORY, VECTOR = {"kind": "sequence", "of": "item"}, {"kind": "vector", "size": 32}
# The feature `x`, a maker of its values, and perhaps a feature made from it.
CASES: dict[str, tuple[Any, Callable[[], Any], Any]] = {
    "categorical, text": ("categorical", lambda: f"u{ids(1)[0]}", None),
    "categorical, integers": ("categorical", lambda: ids(1)[0], None),
    "categorical, floats": ("categorical", lambda: float(ids(1)[0]), None),
    "numeric": ("numeric", random.normal, None),
    "numeric, text": ("numeric", lambda: repr(random.normal()), None),
    "time, seconds": ("time", lambda: moment().timestamp(), None),
    "time, datetimes": ("time", moment, None),
    "time, ISO text": ("time", lambda: moment().isoformat(), None),
    "time, with a format": (
        {"kind": "time", "format": "%d/%m/%Y %H:%M"},
        lambda: f"{moment():%d/%m/%Y %H:%M}",
        None,
    ),
    "image": ("image", lambda: f"{ids(1)[0]}.jpg", None),
    "set of 5, text": ("set", lambda: "|".join(map(str, ids(5))), None),
    "sequence of 25, lists": (HISTORY, lambda: ids(25), None),
    "sequence of 25, arrays": (HISTORY, lambda: np.array(ids(25)), None),
    "text of 8 words": ("text", sentence, None),
    "vector of 32, lists": (VECTOR, lambda: random.normal(size=32).tolist(), None),
    "vector of 32, arrays": (VECTOR, lambda: random.random(32, np.float32), None),
    "vector of 32, text": (VECTOR, lambda: "|".join(map(str, random.random(32).round(5))), None),
    "text and overlap": ("text", sentence, {"kind": "overlap", "of": ["x", "x"]}),
    "categorical and cross": (
        "categorical",
        lambda: ids(1)[0],
        {"kind": "cross", "of": ["x", "item"]},
    ),
}


def scorer_of(given: dict[str, Any], frame: pd.DataFrame) -> ForestScorer:
    features, vocabularies = [], {}
    for feature in (parse_feature(name, entry) for name, entry in given.items() if entry):
        if feature.has_column:
            column = feature.clean(feature.from_python(frame[feature.name].tolist()))
            feature = feature.fit(column)
            vocabularies |= {
                name: pc.unique(feature.tokens(column, name).cast("large_string"))
                for name in feature.vocabularies()
            }
        features.append(feature)
    schema = Schema.build(features, vocabularies, ROWS)
    stack = Stack.over(schema, random.random((schema.rows, WIDTH + 1), np.float32), 1)
    trees = lightgbm_trees.for_scoring([], len(stack.base))
    manifest = VersionManifest.model_construct(label=Label(column="click"))
    return ForestScorer(Path(), schema, manifest, [LabelForest(stack, trees)])


def measure(feature: Any, make: Callable[[], Any], derived: Any) -> list[float]:
    rows = [{"item": item, "x": make()} for item in ids(ROWS)]
    frame, items = pd.DataFrame(rows), [{"item": item} for item in ids(CANDIDATES)]
    scorer = scorer_of({"item": "categorical", "x": feature, "made": derived}, frame)
    one, dicts, table, rank = race(
        (scorer.score, rows),
        (scorer.score_many, [rows]),
        (scorer.score_many, [frame]),
        (lambda row: scorer.rank({"x": row["x"]}, items), rows),
        seconds=0.2,
    )
    return [one, dicts / ROWS, table / ROWS, rank / CANDIDATES]


def main() -> None:
    lines = [[name, *(f"{t:.2f}" for t in measure(*case))] for name, case in CASES.items()]
    calls = ["score", "score_many, dicts", "score_many, DataFrame", "rank, in the context"]
    show(["feature", *calls], lines, "µs a row")


if __name__ == "__main__":
    main()
