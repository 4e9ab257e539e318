"""Peak resident memory of each command, at N rows and at ten times as many.

The larger log is the smaller one ten times over, with ten times the least count, so that both have
the very same vocabulary. The validation, test and scored rows grow too.
"""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks import logs
from benchmarks.commands import CLICKFOREST, keep, parser_for, run, show
from benchmarks.environments import WORK

STAGES = ["prepare", "train", "forest", "predict"]
TIMES = 10
SPLITS = {"train": 1, "valid": 10, "test": 10}
"""Each has the training rows divided by this."""


def splits(rows: int, times: int) -> dict[str, str]:
    return {
        split: str(logs.repeated(logs.wide(rows // part, seed), times))
        for seed, (split, part) in enumerate(SPLITS.items())
    }


def peaks(data: dict[str, str], times: int, last: str) -> tuple[dict[str, float], object]:
    """Megabytes for each stage up to `last`, and the sizes of the vocabularies."""
    job = logs.wide_job(Path(data["train"]), min_count=2 * times) | {
        "data": data,
        # Short, since further epochs and trees would take time and no more memory.
        "train": {"epochs": 1, "search": False, "batch_size": 4096, "checks_per_epoch": 2},
        "forest": {"trees": 10},
    }
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        path, out = logs.job_file(job, Path(name)), Path(name, "run")
        arguments = dict.fromkeys(STAGES, (path, "--out", out))
        arguments["predict"] = (out, data["train"], "--out", Path(name, "scores.csv"))
        megabytes = {
            stage: run(*CLICKFOREST, stage, *arguments[stage]).megabytes
            for stage in STAGES[: STAGES.index(last) + 1]
        }
        schema = json.loads((out / "records" / "schema" / "schema.json").read_text())
    return megabytes, schema["vocabulary_sizes"]


def main() -> None:
    parser = parser_for(__doc__, STAGES, rounds=1)
    parser.add_argument("--rows", type=int, default=200_000, help="N")
    options = parser.parse_args()
    data = {times: splits(options.rows, times) for times in (1, TIMES)}
    if options.build_only:
        return
    last = max(options.only, key=STAGES.index)
    rounds = [{t: peaks(data[t], t, last) for t in data} for _ in range(options.rounds)]
    if rounds[0][1][1] != rounds[0][TIMES][1]:
        raise SystemExit("the two logs have different vocabularies")
    small, large = (
        {stage: statistics.median(r[times][0][stage] for r in rounds) for stage in options.only}
        for times in data
    )
    ratios = {stage: large[stage] / small[stage] for stage in small}
    show(f"Peak MiB at {options.rows:,} rows", small, ",.0f")
    show(f"Peak MiB at {TIMES * options.rows:,} rows", large, ",.0f")
    show("Ratios", ratios, ".2f")
    keep({"small": small, "large": large, "ratios": ratios}, options.json)


if __name__ == "__main__":
    main()
