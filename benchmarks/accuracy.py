"""Test accuracy of both engines for a folder of job files, as the mean of several seeds.

python -m benchmarks.accuracy JOBS [--seeds 3] [--set model=wide_deep] [--only criteo]

With `--ablation`, each form of the forest is also fitted on the last seed's network.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import clickforest
from clickforest.cli.terminal import show
from clickforest.pipeline.stored.manifest import key_of

WORK = Path(__file__).parent / ".work" / "accuracy"
FORMS = {
    "linear base": ["forest.form=imitation", "forest.trees=0"],
    "paper's form": ["forest.form=paper"],
    "counts alone": ["forest.form=counts"],
}


def folder_for(job: Path, changes: list[str]) -> Path:
    return WORK / f"{job.stem}-{key_of(changes)[:8]}"


def ablation(job: Path, changes: list[str], seed: int) -> list[str]:
    """The network, each of FORMS, and the default forest."""
    folder, own = folder_for(job, changes), [*changes, f"seed={seed}", "gate=false"]
    default = clickforest.forest(job, folder, own)["engines"]
    forms = [clickforest.forest(job, folder, own + form)["engines"] for form in FORMS.values()]
    engines = [default["savedmodel"], *(found["forest"] for found in forms), default["forest"]]
    return [job.stem, *("{auc:.4f} / {log_loss:.4f}".format(**e["test"]) for e in engines)]


def measure(job: Path, changes: list[str], seeds: int, forest: bool) -> list[str]:
    folder, runs, began = folder_for(job, changes), [], time.monotonic()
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
    parser.add_argument("--ablation", action="store_true")
    given = parser.parse_args()
    jobs = sorted(given.jobs.glob("*.yaml"))
    jobs = [job for job in jobs if not given.only or job.stem in given.only]
    rows = [
        measure(
            job,
            [*([f"model={model}"] if model else []), *given.set],
            given.seeds,
            not given.no_forest,
        )
        for job in jobs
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
    if given.ablation:
        rows = [ablation(job, given.set, given.seeds - 1) for job in jobs]
        show(["task", "network", *FORMS, "default"], rows, "Test AUC / log loss, one seed")


if __name__ == "__main__":
    main()
