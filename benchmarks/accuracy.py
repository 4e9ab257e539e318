"""Test accuracy of both engines for a folder of job files, as the mean of several seeds.

python -m benchmarks.accuracy JOBS [--seeds 3] [--set model=wide_deep] [--only criteo]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import clickforest
from clickforest.cli.terminal import show
from clickforest.pipeline.stored.manifest import key_of

WORK = Path(__file__).parent / ".work" / "accuracy"


def measure(job: Path, changes: list[str], seeds: int, forest: bool) -> list[str]:
    folder, runs, began = WORK / f"{job.stem}-{key_of(changes)[:8]}", [], time.monotonic()
    for seed in range(seeds):
        own = [*changes, f"seed={seed}", "gate=false"]  # every seed counts, also an unlucky one
        summary = clickforest.train(job, folder, own)
        if forest:
            summary = clickforest.forest(job, folder, own)
        runs.append(summary["engines"])
    cells = [job.stem, summary["model"]]
    for engine in ("savedmodel", "forest"):
        for key in ("auc", "log_loss"):
            known = forest or engine == "savedmodel"
            values = [run[engine]["test"][key] for run in runs] if known else []
            cells.append(f"{np.mean(values):.4f} ± {np.ptp(values) / 2:.4f}" if values else "")
    return [*cells, f"{(time.monotonic() - began) / seeds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--only", nargs="*", help="names of job files, without the ending")
    parser.add_argument("--models", nargs="*", default=[None], help="in place of each job's own")
    parser.add_argument("--no-forest", action="store_true")
    given = parser.parse_args()
    rows = [
        measure(
            job,
            [*([f"model={model}"] if model else []), *given.set],
            given.seeds,
            not given.no_forest,
        )
        for job in sorted(given.jobs.glob("*.yaml"))
        if not given.only or job.stem in given.only
        for model in given.models
    ]
    headers = [
        "task",
        "model",
        "network AUC",
        "log loss",
        "forest AUC",
        "log loss",
        "seconds a run",
    ]
    show(headers, rows, f"Mean of {given.seeds} seeds ± half their range")


if __name__ == "__main__":
    main()
