"""A job of ids and numbers, side by side with CatBoost: training, accuracy and scoring.

python -m benchmarks.versus_catboost JOB [--rounds 3] [--seconds 3]

CatBoost has its defaults, and stops early if the job has valid files. Its training time is `fit`
alone, on rows in memory, in the middle round; ours is the whole `clickforest run` command. Both
score in this process, so CatBoost comes from the `catboost` extra.
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
import pyarrow as pa

import clickforest
from benchmarks.commands import CLICKFOREST, in_turns, keep, run
from benchmarks.environments import WORK
from benchmarks.peers.baselines import Split, fit_catboost
from benchmarks.scorers import race
from benchmarks.shapes import figures
from clickforest.cli.terminal import show
from clickforest.pipeline import files

Pair = tuple[float, float]
"""Ours, and CatBoost's."""


def check(job: clickforest.Job) -> None:
    if {feature.kind for feature in job.features.values()} - {"categorical", "numeric"}:
        raise SystemExit("The job must have only categorical and numeric features.")
    if job.task != "click" or job.weight or job.negative_rate < 1 or not job.data.test:
        raise SystemExit("The job must be of clicks, with test files, no weights and no sampling.")


def _numbers(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts, "coerce").astype(float)


def read_split(job: clickforest.Job, split: str, ids: list[str]) -> Split | None:
    """Ids as strings, with "" for a missing one, and numbers as floats."""
    paths = [path for name, path in job.data.files() if name == split]
    if not paths:
        return None
    options, wanted = job.data.file_options(), [*job.features, job.label]
    tables = [rows.table for path in paths for rows in files.scan(path, options, wanted)]
    raw = pa.concat_tables(tables).to_pandas().astype("str").fillna("")
    x = {n: raw[n] if n in ids else _numbers(raw[n]) for n in job.features}
    label = raw[job.label].isin(job.positive) if job.positive else _numbers(raw[job.label]) > 0
    return Split(pd.DataFrame(x), label.to_numpy(int))


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Holds every thread of this process to that many cores."""

    def pin(cores: list[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    allowed = sorted(os.sched_getaffinity(0))
    pin(allowed[:count])
    yield
    pin(allowed)


def one_row(scorer: Any, model: Any, x: pd.DataFrame, ids: list[str], seconds: float) -> Pair:
    """Microseconds. CatBoost gets the quickest of its input forms, built beforehand."""
    x = x[:1000]
    numbers = [name for name in x if name not in ids]
    values, tokens = x[numbers].to_numpy(np.float32), x[ids].map(str.encode).to_numpy(object)
    forms = {
        "a list": x.to_numpy(object).tolist(),
        "an array": list(x.to_numpy(object)),
        "FeaturesData": [
            catboost.FeaturesData(
                num_feature_data=values[[i]] if numbers else None,
                cat_feature_data=tokens[[i]] if ids else None,
                num_feature_names=numbers or None,
                cat_feature_names=ids or None,
            )
            for i in range(len(x))
        ],
    }
    predict = functools.partial(model.predict_proba, thread_count=1)
    expected = predict(x[:1])[0]
    for rows in forms.values():
        np.testing.assert_allclose(predict(rows[0]).ravel(), expected, atol=1e-6)
    contenders = [(predict, rows) for rows in forms.values()]
    with on_cores(1):
        ours, *theirs = race((scorer.score, x.to_dict("records")), *contenders, seconds=seconds)
    for form, taken in zip(forms, theirs, strict=True):
        print(f"  CatBoost, one row as {form}: {taken:,.1f} µs", file=sys.stderr)
    return ours, min(theirs)


def bulk(scorer: Any, model: Any, x: pd.DataFrame, cores: int, seconds: float) -> Pair:
    """Microseconds a row."""
    scorer.threads = cores
    predict = functools.partial(model.predict_proba, thread_count=cores)
    with on_cores(cores):
        ours, theirs = race((scorer.score_many, [x]), (predict, [x]), seconds=seconds)
    return ours / len(x), theirs / len(x)


def scoring_times(
    scorer: Any, model: Any, x: pd.DataFrame, ids: list[str], options: argparse.Namespace
) -> dict[str, Pair]:
    times = {"one row, µs": one_row(scorer, model, x, ids, options.seconds)}
    many = x.iloc[np.arange(options.rows) % len(x)].reset_index(drop=True)
    # CatBoost reads pandas's categories much faster than strings.
    frames = {"strings": many, "categories": many.astype(dict.fromkeys(ids, "category"))}
    for form, frame in frames.items():
        for cores in sorted({1, len(os.sched_getaffinity(0))}):
            title = f"DataFrame of {form}, {cores} {'core' if cores == 1 else 'cores'}, µs a row"
            times[title] = bulk(scorer, model, frame, cores, options.seconds)
    return times


def show_results(accuracy: Mapping[str, Mapping[str, float]], times: Mapping[str, Pair]) -> None:
    rows = [[name, f"{f['auc']:.4f}", f"{f['log_loss']:.4f}"] for name, f in accuracy.items()]
    show(["model", "AUC", "log loss"], rows, "On test rows")
    rows = [
        [title, f"{ours:,.2f}", f"{theirs:,.2f}", f"{theirs / ours:,.2f}x"]
        for title, (ours, theirs) in times.items()
    ]
    show(["", "clickforest", "CatBoost", "CatBoost / ours"], rows, "Medians. The forest scores.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="of our command")
    parser.add_argument("--seconds", type=float, default=3, help="for each scoring comparison")
    parser.add_argument("--rows", type=int, default=100_000, help="of the DataFrame that is scored")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    job = clickforest.load_job(options.job)
    check(job)
    ids = [name for name, feature in job.features.items() if feature.kind == "categorical"]
    train, valid, test = (read_split(job, split, ids) for split in ("train", "valid", "test"))
    assert train and test
    runs, fitted = [], []

    def ours() -> float:
        runs.append(Path(folder, str(len(runs))))
        return run(*CLICKFOREST, "run", options.job.resolve(), "--out", runs[-1]).seconds

    def theirs() -> float:
        began = time.perf_counter()
        fitted.append(fit_catboost(train, valid, ids, clicks=True))
        return time.perf_counter() - began

    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        seconds = in_turns({"clickforest": ours, "CatBoost": theirs}, options.rounds, ["CatBoost"])
        [model], forest = fitted, clickforest.load(runs[-1])
        times = {"training, s": (seconds["clickforest"], seconds["CatBoost"])}
        times |= scoring_times(forest, model, test.x, ids, options)
        scores = {
            "clickforest, network": clickforest.load(runs[-1], "savedmodel").score_many(test.x),
            "clickforest, forest": forest.score_many(test.x),
            f"CatBoost, {model.tree_count_} trees": model.predict_proba(test.x)[:, 1],
        }
    accuracy = {name: figures(job.task, test.y, found) for name, found in scores.items()}
    show_results(accuracy, times)
    keep({"accuracy": accuracy, "times": times}, options.json)


if __name__ == "__main__":
    main()
