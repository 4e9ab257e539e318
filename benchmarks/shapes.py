"""Our defaults against CatBoost, LightGBM and a linear model, on logs of different shapes.

python -m benchmarks.shapes [--only tiny thresholds] [--models deepfm dcn_v2] [--no-forest]

All get the same train, valid and test files. The logs and the baselines' scores are kept, so a
second run trains only our models. `--models` with no name gives the baselines alone.
"""

import argparse
import inspect
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import clickforest
from benchmarks import logs
from benchmarks.commands import keep, run
from benchmarks.environments import WORK, environment
from benchmarks.peers import PINS, baselines
from benchmarks.shaped_logs import SHAPES, job_for
from clickforest.cli.terminal import show

Figures = dict[str, float]
ENGINES = {"savedmodel": "network", "forest": "forest"}
FORMATS = {"auc": ".4f", "log_loss": ".4f", "rmse": ".4f", "seconds": ".1f"}


def figures(task: str, label: np.ndarray, scores: np.ndarray) -> Figures:
    if task == "regression":
        return {"rmse": metrics.root_mean_squared_error(label, scores)}
    auc = metrics.roc_auc_score(label, scores)
    return {"auc": auc, "log_loss": metrics.log_loss(label, scores)}


def baseline(name: str, job: dict[str, Any]) -> tuple[np.ndarray, float]:
    """Its test scores and the seconds of its fit. They are kept beside the log."""
    folder = Path(job["data"]["train"]).parent
    recipe = inspect.getsource(baselines) + " ".join(PINS.get(name, ()))
    path = folder / f"{name}-{zlib.crc32(recipe.encode()):08x}.npz"
    if not path.exists():
        print(f"Fitting {name} to {folder.name}", file=sys.stderr)
        python = environment(name, PINS[name]) if name in PINS else sys.executable
        draft = path.with_name(f"draft-{path.name}")
        run(python, "-m", baselines.__name__, name, logs.job_file(job, folder), draft)
        draft.rename(path)
    with np.load(path) as kept:
        return kept["scores"], float(kept["seconds"])


def measure(shape: str, options: argparse.Namespace) -> dict[str, Figures]:
    job = job_for(shape)
    test = pd.read_csv(job["data"]["test"])
    task, label = job["task"], test.label.to_numpy()
    results = {"true means": figures(task, label, test.truth)}
    for name in baselines.BASELINES:
        scores, seconds = baseline(name, job)
        results[name] = figures(task, label, scores) | {"seconds": seconds}
    stages = {"savedmodel": clickforest.train}
    if not options.no_forest:
        stages["forest"] = clickforest.forest
    for model in options.models:
        # With the gate off, a poor model is measured too.
        changes = ["gate=false", *([f"model={model}"] if model else []), *options.set]
        with tempfile.TemporaryDirectory(dir=WORK) as out:
            began = time.perf_counter()
            for engine, stage in stages.items():
                summary = stage(job, out, changes)
                seconds = time.perf_counter() - began
                scores = clickforest.load(out, engine).score_many(test[list(job["features"])])
                title = f"{summary['model']}, {ENGINES[engine]}"
                results[title] = figures(task, label, scores) | {"seconds": seconds}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--models", nargs="*", default=[None], help="in place of the default one")
    parser.add_argument("--set", action="append", default=[], help="changes our jobs")
    parser.add_argument("--no-forest", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    results = {shape: measure(shape, options) for shape in options.only}
    rows = []
    for shape, contenders in results.items():
        for name, found in contenders.items():
            cells = [format(found[k], form) if k in found else "" for k, form in FORMATS.items()]
            rows.append([shape, name, *cells])
    headers = ["log", "model", "AUC", "log loss", "RMSE", "seconds"]
    show(headers, rows, "On test rows. A forest's seconds include its network's.")
    keep(results, options.json)


if __name__ == "__main__":
    main()
