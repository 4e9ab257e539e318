"""Runs whole commands as a user would, and takes turns between contenders."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.environments import WORK

ROOT = Path(__file__).parents[1]
CLICKFOREST = (sys.executable, "-m", "clickforest")
# An ordinary install has bytecode. Without it, each start would compile TensorFlow or Beam anew.
VARIABLES = os.environ | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(WORK / "bytecode"),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory. Linux starts this count at the caller's own peak."""


def run(*command: object) -> Cost:
    """The command's output is shown only if it fails."""
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        with subprocess.Popen(
            words, stdout=output, stderr=output, cwd=ROOT, env=VARIABLES
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{output.read()[-4000:]}\n{' '.join(words)} failed")
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024)


def in_turns(
    contenders: Mapping[str, Callable[[], float]], rounds: int, once: Sequence[str] = ()
) -> dict[str, float]:
    """Each one's median. Those in `once` take minutes, and run in the middle round alone."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name, measure in contenders.items():
            if name not in once or number == rounds // 2:
                results[name].append(measure())
                print(f"  {name}: {results[name][-1]:,.2f}", file=sys.stderr)
    return {name: statistics.median(values) for name, values in results.items()}


def parser_for(
    description: str | None, parts: Sequence[str], rounds: int
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--build-only", action="store_true", help="install and simulate, then stop")
    return parser


def show(title: str, values: Mapping[str, float], form: str) -> None:
    print(f"\n{title}")
    for name, value in values.items():
        print(f"  {name:<44}{value:>12{form}}", flush=True)


def keep(results: Mapping[str, Any], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(results, indent=1))
