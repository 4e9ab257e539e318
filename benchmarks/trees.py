"""The forest alone, on one core, against other engines on the same LightGBM model.

Every engine is called from Python in its cheapest way, with inputs and outputs made beforehand.
`Trees.predict` and `Booster.predict` are the two ordinary calls, which check and allocate.
"""

import argparse
import functools
import hashlib
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from benchmarks.environments import WORK, environment
from benchmarks.tree_peers import PEERS, Calls, Engine, measure, plain
from clickforest.models.forest import lightgbm_trees
from clickforest.serving.forest import kernel

PINS = [
    "lightgbm==4.7.0",
    "lleaves==1.3.0",
    "llvmlite==0.44.0",
    "numpy==2.4.6",
    "onnx==1.24.0",
    "onnxmltools==1.16.0",
    "onnxruntime==1.32.0",
    "tl2cgen==1.0.0",
    "treelite==4.8.1",
]
OURS = ("clickforest", "Trees.predict")
# For each batch size, the rows scored in one round.
ROUND_ROWS = {1: 1_000, 100: 2_000, 10_000: 10_000}

Timer = Callable[[int, int, int], dict[str, Any]]


def simulated() -> tuple[lightgbm.Booster, np.ndarray]:
    """A forest on 32 long-tailed fields of 10 columns each, and rows that it has not seen."""
    rng = np.random.default_rng(0)
    fields = [
        rng.normal(0, 0.1, (ids, 10))[(ids ** rng.random(30_000)).astype(int)]
        for ids in np.geomspace(10, 100_000, 32).astype(int)
    ]
    x = np.hstack(fields).astype(np.float32)
    logit = x @ rng.normal(0, 0.6, 320) + 10 * (x[:, :160] * x[:, 160:]).sum(axis=1) - 1.5
    clicks = rng.logistic(size=len(x)) < logit
    path = WORK / "trees" / "simulated.txt"
    if not path.exists():
        settings = {"objective": "binary", "max_depth": 6, "num_leaves": 32, "max_bin": 63}
        settings |= {"learning_rate": 0.02, "feature_fraction": 0.2, "verbose": -1}
        data = lightgbm.Dataset(x[:10_000], clicks[:10_000])
        path.parent.mkdir(parents=True, exist_ok=True)
        lightgbm.train(settings | {"num_threads": 1}, data, 1_000).save_model(path)
    return lightgbm.Booster(model_file=path), x[10_000:]


def stored(text: str) -> Path:
    """The model's file, in a folder named by its content, where peers keep what they compile."""
    digest = hashlib.sha256("".join([text, *PINS]).encode()).hexdigest()
    path = WORK / "trees" / digest[:16] / "model.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def local_engines(text: str) -> dict[str, Engine]:
    booster = lightgbm.Booster(model_str=text)
    trees = lightgbm_trees.for_scoring(lightgbm_trees.parse(text), booster.num_feature(), True)

    def bare(batches: np.ndarray) -> Calls:
        out = np.zeros(batches.shape[:2])
        pairs = zip(batches, out, strict=True)
        return kernel.predict_unchecked, [(trees.tables, x, y) for x, y in pairs], lambda: out

    return {
        "clickforest": bare,
        "Trees.predict": plain(trees.predict),
        "Booster.predict": plain(functools.partial(booster.predict, num_threads=1)),
    }


@contextmanager
def peer_process(rows: np.ndarray) -> Iterator[Callable[..., dict[str, Any]]]:
    """`ask(peer, model, size, start, count)`, which measures in the peers' environment."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), rows)
        command = [environment("trees", PINS), "-m", "benchmarks.tree_peers", path]
        pipe, root = subprocess.PIPE, Path(__file__).parents[1]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root) as worker:

            def ask(*request: object) -> dict[str, Any]:
                print(json.dumps(request), file=worker.stdin, flush=True)
                if not (answer := worker.stdout.readline()):
                    raise SystemExit(f"{request[0]} failed; its error is above")
                return json.loads(answer)

            yield ask


def compare(timers: dict[str, Timer], truth: np.ndarray, size: int, rounds: int) -> dict[str, Any]:
    """Each engine's median time and largest error, over rounds in which all take turns."""
    micros, errors = defaultdict(list), defaultdict(list)
    count = ROUND_ROWS[size]
    for start in range(0, rounds * count, count):
        expected = truth.take(range(start, start + count), mode="wrap")
        for name, timer in timers.items():
            result = timer(size, start, count)
            micros[name].append(result["micros"])
            errors[name].append(np.abs(result["scores"] - expected))
    for name, error in errors.items():
        # Peers that round thresholds to float32 misroute a few rows, and may keep the speed.
        agrees = np.max(error) <= 1e-6 if name in OURS else np.median(error) <= 1e-5
        if not agrees:
            raise SystemExit(f"{name} differs from LightGBM by up to {np.max(error):.2g}")
    medians = {name: statistics.median(times) for name, times in micros.items()}
    best = min(medians.keys() - OURS, key=medians.__getitem__)
    return {
        "micros_per_row": medians,
        "largest_error": {name: float(np.max(error)) for name, error in errors.items()},
        "fastest_peer": best,
        "speedup": {name: medians[best] / medians[name] for name in OURS},
    }


def show(results: list[dict[str, Any]]) -> None:
    def line(label: str, cells: list[str], end: str = "") -> None:
        print(f"{label:<26}{''.join(f'{cell:>9}' for cell in cells)}{end:>15}")

    line("trees", [str(result["trees"]) for result in results])
    line("rows a call", [str(result["rows"]) for result in results], "largest error")
    for name in results[0]["micros_per_row"]:
        error = max(result["largest_error"][name] for result in results)
        times = [f"{result['micros_per_row'][name]:.2f}" for result in results]
        line(f"{name}, µs/row", times, f"{error:.1e}")
    for name in OURS:
        line(f"best peer / {name}", [f"{result['speedup'][name]:.1f}x" for result in results])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a click model.txt (default: simulated)")
    parser.add_argument("--matrix", type=Path, help="its input rows, as .npy, without NaN")
    parser.add_argument("--trees", type=int, nargs="+", default=[100, 300, 1_000])
    parser.add_argument("--rounds", type=int, default=5)
    slow = "peers to leave out: 'lleaves, one block' compiles 1,000 trees in about five minutes"
    parser.add_argument("--without", nargs="+", choices=PEERS, default=[], help=slow)
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--build-only", action="store_true", help="install and compile, then stop")
    options = parser.parse_args()
    if bool(options.model) != bool(options.matrix):
        parser.error("--model and --matrix go together")
    if options.model:
        booster = lightgbm.Booster(model_file=options.model)
        rows = np.load(options.matrix).astype(np.float32)
    else:
        booster, rows = simulated()

    counts = sorted({min(count, booster.num_trees()) for count in options.trees})
    texts = {count: booster.model_to_string(num_iteration=count) for count in counts}
    peers = [name for name in PEERS if name not in options.without]
    results = []
    with peer_process(rows) as ask:
        for count, text in texts.items():
            engines, model = local_engines(text), str(stored(text))
            timers = {name: functools.partial(measure, e, rows) for name, e in engines.items()}
            timers |= {name: functools.partial(ask, name, model) for name in peers}
            for timer in timers.values():
                timer(1, 0, 1)
            if not options.build_only:
                truth = booster.predict(rows, num_iteration=count, num_threads=1)
                for size in ROUND_ROWS:
                    result = compare(timers, truth, size, options.rounds)
                    results.append({"trees": count, "rows": size, **result})
    if results:
        show(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
