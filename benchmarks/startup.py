"""Seconds for each whole command on a log of 1,000 rows, where start-up is most of the time."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.commands import CLICKFOREST, ROOT, in_turns, keep, parser_for, run, show

COMMANDS = {
    "--help": "--help",
    "init": "init {0}/clicks.csv --label click",
    "prepare": "prepare {0}/clicks.yaml --out {0}/fresh",
    "run": "run {0}/clicks.yaml --out {0}/fresh",
    "run, up to date": "run {0}/clicks.yaml --out {0}/run",
    "predict": "predict {0}/run {0}/clicks.csv --out {0}/out.csv",
    "predict, savedmodel": "predict {0}/run {0}/clicks.csv --out {0}/out.csv --engine savedmodel",
    "evaluate": "evaluate {0}/run {0}/clicks.csv",
    "explain": "explain {0}/run {0}/clicks.csv",
}


def main() -> None:
    given = parser_for(__doc__, list(COMMANDS), rounds=3).parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(command: str) -> float:
            shutil.rmtree(Path(folder, "fresh"), ignore_errors=True)
            return run(*CLICKFOREST, *(word.format(folder) for word in command.split())).seconds

        shutil.copy(ROOT / "examples" / "clicks.yaml", folder)
        seconds("simulate --rows 1000 --out {0}/clicks.csv")
        seconds(COMMANDS["run, up to date"])
        timers = {name: lambda name=name: seconds(COMMANDS[name]) for name in given.only}
        results = in_turns(timers, given.rounds)
    show("Seconds", results, ".2f")
    keep(results, given.json)


if __name__ == "__main__":
    main()
