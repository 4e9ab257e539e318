"""The whole `clickforest prepare` command, on a log of 13 counts and 26 long-tailed ids.

transform  against tf.Transform on the same cores: vocabularies of ids seen twice, scaled numbers,
           16 quantile buckets, and TFRecords
arrow      against one bare pyarrow parse, count and encode on one core, which writes nothing
files      one large file against the same rows in many small ones, plain and gzipped
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import logs
from benchmarks.commands import CLICKFOREST, in_turns, keep, parser_for, run, show
from benchmarks.environments import WORK, environment
from benchmarks.peers import PINS
from clickforest.runtime.threads import cores

Contenders = dict[str, Callable[[], float]]


def ours(source: Path) -> float:
    job = logs.wide_job(source)
    # The peers fit on every row, so hold back next to none.
    job["data"] |= {"valid_fraction": 0.01, "test_fraction": 0}
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        path = logs.job_file(job, Path(folder))
        return run(*CLICKFOREST, "prepare", path, "--out", Path(folder, "run")).seconds


def transform(options: argparse.Namespace) -> Contenders:
    source, python = logs.wide(options.rows), environment("tensorflow", PINS["tensorflow"])
    run(python, "-c", "import benchmarks.peers.transform")  # leaves its bytecode

    def theirs() -> float:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            arguments = (source, folder, cores(), options.transform_mode)
            return run(python, "-m", "benchmarks.peers.transform", *arguments).seconds

    return {"clickforest": functools.partial(ours, source), "tf.Transform": theirs}


def arrow(options: argparse.Namespace) -> Contenders:
    source = logs.wide(options.arrow_rows)
    return {
        "clickforest": functools.partial(ours, source),
        "pyarrow": lambda: run(sys.executable, "-m", "benchmarks.peers.arrow", source).seconds,
    }


def files(options: argparse.Namespace) -> Contenders:
    source, many = logs.wide(options.rows), options.files
    cut = functools.partial(logs.rewritten, source, options.rows)
    patterns = {
        "one file": source,
        "many files": cut(many, packed=False),
        "one file, gzip": cut(1, packed=True),
        "many files, gzip": cut(many, packed=True),
    }
    return {name: functools.partial(ours, pattern) for name, pattern in patterns.items()}


PARTS = {"transform": transform, "arrow": arrow, "files": files}
RATIOS = {
    "transform": [("tf.Transform", "clickforest")],
    "arrow": [("clickforest", "pyarrow")],
    "files": [("one file", "many files"), ("one file, gzip", "many files, gzip")],
}


def main() -> None:
    parser = parser_for(__doc__, list(PARTS), rounds=3)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for transform and files")
    parser.add_argument("--arrow-rows", type=int, default=5_000_000)
    parser.add_argument("--files", type=int, default=40, help="how many small files")
    modes = ("multi_processing", "multi_threading", "in_memory")
    parser.add_argument("--transform-mode", choices=modes, default=modes[0])
    options = parser.parse_args()
    built = {part: PARTS[part](options) for part in options.only}
    ours(logs.wide(100_000))  # Python and Numba compile once for each install
    if options.build_only:
        return
    results: dict[str, dict[str, float]] = {}
    for part, contenders in built.items():
        seconds = in_turns(contenders, options.rounds, once=["tf.Transform"])
        results[part] = seconds | {f"{a} / {b}": seconds[a] / seconds[b] for a, b in RATIOS[part]}
        rows = options.arrow_rows if part == "arrow" else options.rows
        show(f"Seconds for {rows:,} rows on {cores()} cores", results[part], ".2f")
        keep(results, options.json)


if __name__ == "__main__":
    main()
