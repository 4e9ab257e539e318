"""Fits CatBoost, LightGBM or a linear model to a job's CSV files, and stores its test scores.

python -m benchmarks.peers.baselines NAME JOB OUT
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

PATIENCE = 50
"""Trees without a better validation loss before boosting stops."""


class Split(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray


def fit_catboost(train: Split, valid: Split | None, ids: list[str], clicks: bool) -> Any:
    """On its defaults, with a thread for each core that this process may use."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostClassifier if clicks else CatBoostRegressor
    model = estimator(thread_count=len(os.sched_getaffinity(0)), allow_writing_files=False)
    stopping = {"eval_set": tuple(valid), "early_stopping_rounds": PATIENCE} if valid else {}
    return model.fit(*train, cat_features=ids, verbose=False, **stopping)


def fit_lightgbm(train: Split, valid: Split, ids: list[str], clicks: bool) -> Any:
    """On its defaults, but for the number of trees."""
    import lightgbm

    estimator = lightgbm.LGBMClassifier if clicks else lightgbm.LGBMRegressor
    model = estimator(n_estimators=2000, n_jobs=len(os.sched_getaffinity(0)), verbosity=-1)
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    return model.fit(*train, eval_set=[tuple(valid)], categorical_feature=ids, callbacks=[stopping])


def fit_linear(train: Split, valid: Split, ids: list[str], clicks: bool) -> Any:
    """One-hot ids and standardised numbers, with the L2 penalty that is best on `valid`."""
    from sklearn import compose, linear_model, metrics, pipeline, preprocessing

    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    encoder = compose.make_column_transformer(
        (one_hot, ids), remainder=preprocessing.StandardScaler()
    )
    x, held_out = encoder.fit_transform(train.x), encoder.transform(valid.x)
    fitted = [
        linear_model.LogisticRegression(C=c, max_iter=1000).fit(x, train.y)
        if clicks
        else linear_model.Ridge(alpha=1 / c).fit(x, train.y)
        for c in np.logspace(-4, 2, 13)
    ]
    loss = metrics.log_loss if clicks else metrics.mean_squared_error
    best = min(fitted, key=lambda model: loss(valid.y, scores(model, held_out, clicks)))
    return pipeline.make_pipeline(encoder, best)


BASELINES = {"catboost": fit_catboost, "lightgbm": fit_lightgbm, "linear": fit_linear}


def scores(model: Any, x: Any, clicks: bool) -> np.ndarray:
    return model.predict_proba(x)[:, 1] if clicks else model.predict(x)


def main() -> None:
    name, job_file, out = sys.argv[1:]
    job = json.loads(Path(job_file).read_text())
    ids = [column for column, kind in job["features"].items() if kind == "categorical"]
    splits = {}
    for split, path in job["data"].items():
        frame = pd.read_csv(path, dtype=dict.fromkeys(ids, "category"))
        splits[split] = Split(frame[list(job["features"])], frame[job["label"]].to_numpy())
    clicks, began = job["task"] == "click", time.perf_counter()
    model = BASELINES[name](splits["train"], splits["valid"], ids, clicks)
    seconds = time.perf_counter() - began
    np.savez(out, scores=scores(model, splits["test"].x, clicks), seconds=seconds)


if __name__ == "__main__":
    main()
