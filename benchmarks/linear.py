"""Logistic regression from a raw file to a stored model, against Vowpal Wabbit.

Ours is the whole `clickforest train` command, with its defaults and held to one pass. It includes
scoring the validation and test rows and exporting. Vowpal Wabbit makes one pass over its own text
format; writing that, with pyarrow, is timed apart. Its rate is chosen beforehand, on other rows.
"""

import functools
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import logs
from benchmarks.commands import CLICKFOREST, in_turns, keep, parser_for, run, show
from benchmarks.environments import WORK, environment
from benchmarks.peers import PINS

OURS = {"defaults": {}, "one-pass": {"epochs": 1, "search": False}}
RATES = (0.025, 0.05, 0.1, 0.2, 0.5)


def log_loss(source: Path, scores: np.ndarray | None = None) -> float:
    """Of the scores, by default of the log's true probabilities."""
    rows = pd.read_csv(source, usecols=[logs.LABEL, "probability"])
    chance = rows["probability"] if scores is None else scores
    return float(-np.log(np.where(rows[logs.LABEL], chance, 1 - chance).clip(1e-7)).mean())


class Vowpal:
    def __init__(self, folder: Path) -> None:
        self.folder, self.model = folder, folder / "model.vw"
        python = environment("vowpalwabbit", PINS["vowpalwabbit"])
        self.command = (python, "-m", "vowpalwabbit", "--quiet")

    def text(self, source: Path) -> Path:
        return self.folder / f"{source.stem}.vw"

    def convert(self, source: Path) -> float:
        converter = (sys.executable, "-m", "benchmarks.peers.vowpal_text")
        return run(*converter, source, self.text(source)).seconds

    def train(self, source: Path, rate: float) -> float:
        settings = ("--loss_function", "logistic", "-b", 24, "-l", rate, "-f", self.model)
        return run(*self.command, "-d", self.text(source), *settings).seconds

    def loss(self, source: Path) -> float:
        self.convert(source)
        out = self.folder / "logits.txt"
        run(*self.command, "-t", "-i", self.model, "-d", self.text(source), "-p", out)
        return log_loss(source, 1 / (1 + np.exp(-np.loadtxt(out))))

    def best_rate(self, train: Path, valid: Path) -> float:
        self.convert(train)
        return min(RATES, key=lambda rate: (self.train(train, rate), self.loss(valid))[1])


def main() -> None:
    parser = parser_for(__doc__, [*OURS, "vowpalwabbit"], rounds=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rate", type=float, help="Vowpal Wabbit's, to skip the search")
    options = parser.parse_args()
    train = logs.wide(options.rows)
    valid, test = (logs.wide(options.rows // 10, seed) for seed in (1, 2))
    losses = {"true probabilities": log_loss(test)}

    def ours(recipe: str) -> float:
        job = logs.wide_job(train) | {"model": "lr", "train": OURS[recipe]}
        job["data"] |= {"valid": str(valid), "test": str(test)}
        with tempfile.TemporaryDirectory(dir=WORK) as name:
            out = Path(name, "run")
            cost = run(*CLICKFOREST, "train", logs.job_file(job, Path(name)), "--out", out)
            engines = json.loads((out / "metrics.json").read_text())["engines"]
        losses[f"clickforest, {recipe}"] = engines["savedmodel"]["test"]["log_loss"]
        return cost.seconds

    contenders: dict[str, Callable[[], float]] = {
        f"clickforest, {name}": functools.partial(ours, name)
        for name in OURS
        if name in options.only
    }
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        vowpal = Vowpal(Path(folder)) if "vowpalwabbit" in options.only else None
        # This leaves their bytecode.
        run(sys.executable, "-c", "import clickforest.stages.training, apache_beam")
        if options.build_only:
            return
        if vowpal:
            rate = options.rate or vowpal.best_rate(train, valid)
            name = f"Vowpal Wabbit, rate {rate}"
            contenders["writing its format"] = functools.partial(vowpal.convert, train)
            contenders[name] = functools.partial(vowpal.train, train, rate)
        seconds = in_turns(contenders, options.rounds, once=["clickforest, defaults"])
        if vowpal:
            losses[name] = vowpal.loss(test)
    show(f"Seconds for {options.rows:,} rows", seconds, ".2f")
    show("Test log loss", losses, ".5f")
    keep({"seconds": seconds, "log_loss": losses}, options.json)


if __name__ == "__main__":
    main()
