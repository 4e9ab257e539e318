"""Seconds for everything that a user can ask for, on a small log and on a large one.

commands  each whole command on the example job, in order, so that each stage is timed alone
formats   the Python calls on a log of 39 columns in each format, beside Arrow's bare read of it
kinds     the Python calls on one column of each feature kind, beside Arrow's bare read of it

On the small log, start-up is most of a command's time. Arrow reads with every core.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, json, parquet

import clickforest
from benchmarks import logs
from benchmarks.commands import CLICKFOREST, ROOT, keep, parser_for, run
from benchmarks.environments import WORK
from clickforest.cli.terminal import show
from clickforest.runtime import progress

Timings = Iterator[tuple[str, float]]
SMALL = 1000
JOB, RUN = "{0}/clicks.yaml --out {0}/run", "{0}/run {0}/clicks.csv"
COMMANDS = {
    "--help": "--help",
    "schema": "schema",
    "simulate": "simulate --rows {1} --out {0}/clicks.csv",
    "init": "init {0}/clicks.csv --label click",
    "prepare": f"prepare {JOB}",
    "train": f"train {JOB}",
    "forest": f"forest {JOB}",
    "run, with only the report due": f"run {JOB}",
    "run, up to date": f"run {JOB}",
    "predict": f"predict {RUN} --out {{0}}/scores.csv",
    "predict, savedmodel": f"predict {RUN} --out {{0}}/scores.csv --engine savedmodel",
    "evaluate": f"evaluate {RUN}",
    "explain": f"explain {RUN}",
    "embeddings": "embeddings {0}/run --out {0}/embeddings.parquet",
    "bench": f"bench {RUN}",
    "compare, fm and the baselines": f"compare {JOB} --models fm",
    "tune, two trials": f"tune {JOB} --trials 2",
    "demo": "demo --rows {1} --out {0}/demo",
}
# Only reading and encoding are timed with these, so the model is the quickest to make.
QUICK = {
    "model": {"name": "fm", "width": 4},
    "train": {"epochs": 1, "search": False},
    "forest": {"trees": 10, "fuzzify": False},
}
TEXTS = {"query": "text", "title": "text"}
KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "categorical": ("clicks", {"item": "categorical"}),
    "numeric": ("clicks", {"price": "numeric"}),
    "cross": ("clicks", {"item": "categorical", "x": {"kind": "cross", "of": ["id", "item"]}}),
    "time, seconds": ("clicks", {"seconds": "time"}),
    "time, ISO 8601": ("clicks", {"iso": "time"}),
    "time, a format": ("clicks", {"spelled": {"kind": "time", "format": "%d/%m/%Y %H:%M:%S"}}),
    "vector of 8": ("clicks", {"vector": "vector"}),
    "set": ("histories", {"history": "set"}),
    "sequence": ("histories", {"history": {"kind": "sequence", "of": "id"}}),
    "text": ("text", {"title": "text"}),
    "overlap, with its texts": ("text", TEXTS | {"x": {"kind": "overlap", "of": list(TEXTS)}}),
    "image": ("images", {"picture": "image"}),
}


def seconds(function: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def commands(rows: int, folder: Path) -> Timings:
    shutil.copy(ROOT / "examples" / "clicks.yaml", folder)
    for name, command in COMMANDS.items():
        if name != "demo" or rows == SMALL:  # the rest of it is a run, whose stages are above
            words = [word.format(folder, rows) for word in command.split()]
            yield name, run(*CLICKFOREST, *words).seconds


def bare_read(path: Path, columns: list[str]) -> pa.Table:
    if path.suffix == ".parquet":
        return parquet.read_table(path, columns=columns)
    if path.suffix == ".jsonl":
        return json.read_json(path)
    types = dict.fromkeys(logs.IDS, pa.string())
    options = csv.ConvertOptions(column_types=types, include_columns=columns)
    return csv.read_csv(path, convert_options=options)


def calls(name: str, job: dict[str, Any], sample: Path, folder: Path) -> Timings:
    """The model is fitted on `sample`."""
    source = Path(job["data"]["train"])
    clickforest.forest(job | QUICK | {"data": {"train": sample}}, model := folder / "model")
    yield f"{name}: Arrow's read", seconds(bare_read, source, clickforest.load_job(job).columns())
    with tempfile.TemporaryDirectory(dir=folder) as out:
        yield f"{name}: prepare", seconds(clickforest.prepare, job, out)
    yield f"{name}: predict", seconds(clickforest.predict, model, source)


def formats(rows: int, folder: Path) -> Timings:
    for ending in (".csv", ".csv.gz", ".jsonl", ".parquet"):
        job = logs.wide_job(logs.converted(logs.wide(rows), ending))
        yield from calls(ending[1:], job, logs.wide(min(rows, 20_000)), folder)


def kinds(rows: int, folder: Path) -> Timings:
    for name, (kind, features) in KINDS.items():
        job = {
            "data": {"train": str(logs.varied(kind, rows))},
            "label": logs.LABEL,
            "features": {"id": "categorical", **features},
        }
        yield from calls(name, job, logs.varied(kind, min(rows, 5000)), folder)


PARTS = {"commands": commands, "formats": formats, "kinds": kinds}


def main() -> None:
    parser = parser_for(__doc__, list(PARTS), rounds=1)
    parser.add_argument("--rows", type=int, nargs="+", default=[SMALL, 300_000])
    options = parser.parse_args()
    progress.console().quiet = True
    # Python and Numba compile once for each install.
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        run(*CLICKFOREST, "demo", "--rows", SMALL, "--out", folder)
    if options.build_only:
        return
    results: dict[str, dict[str, dict[int, float]]] = {}
    for part in options.only:
        times: dict[str, dict[int, list[float]]] = {}
        for rows in options.rows * options.rounds:
            with tempfile.TemporaryDirectory(dir=WORK) as folder:
                for name, taken in PARTS[part](rows, Path(folder)):
                    print(f"  {name}, {rows:,} rows: {taken:.2f}", file=sys.stderr)
                    times.setdefault(name, {}).setdefault(rows, []).append(taken)
        results[part] = {
            name: {rows: float(np.median(some)) for rows, some in sizes.items()}
            for name, sizes in times.items()
        }
        table = [
            [name, *(f"{sizes[rows]:.2f}" if rows in sizes else "" for rows in options.rows)]
            for name, sizes in results[part].items()
        ]
        show([part, *(f"{rows:,} rows" for rows in options.rows)], table)
        keep(results, options.json)


if __name__ == "__main__":
    main()
