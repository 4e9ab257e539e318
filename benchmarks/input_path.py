"""Rows a second that the training loop gives to a step that does nothing, by number of cores.

wide   39 ids and 13 numbers a row
lists  two histories, 25 events long on average

The rows are read, shuffled, renumbered, padded and put on the devices, in batches of 4,096. The
process is confined to 1, 2, 4 ... cores in turn. `--latency` delays each read, as a store would.
"""

import os
import statistics
import time
from typing import Any

from benchmarks.commands import keep, parser_for, show
from benchmarks.peers.steps import BATCH
from benchmarks.training import records_for, unchecked_loop
from clickforest.models.registry import parse_model
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import imports

MODELS = {"wide": "deepfm", "lists": "din"}


class IdleStepper:
    """Has a stepper's attributes, but takes no step."""

    def __init__(self, stepper: Any) -> None:
        self.stepper, self.loss = stepper, imports.tensorflow().constant(0.0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stepper, name)

    def __call__(self, batches: object) -> Any:
        return self.loss


class SlowShards:
    location = "slow://shards"

    def __init__(self, shards: Any, seconds: float) -> None:
        self.shards, self.seconds = shards, seconds

    def read(self, name: str, offset: int, size: int) -> bytes:
        time.sleep(self.seconds)
        return self.shards.read(name, offset, size)


def measure(model: str, records: Records, steps: int, rounds: int) -> tuple[float, float]:
    """Rows in a second of the clock, and in a second of the process's CPU time."""
    loop = unchecked_loop(parse_model(model), records, batch_size=BATCH, xla=True)
    from clickforest.models.training.validation import Trial

    loop.stepper = IdleStepper(loop.stepper)
    epochs = (steps - 0.5) * loop.stepper.epochs_per_step
    loop.options = loop.options.model_copy(update={"epochs": epochs})
    clock, cpu = [], []
    for _ in range(rounds):
        began, used = time.perf_counter(), time.process_time()
        loop.run(Trial(), "Feeding", lambda trial: None)
        clock.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    return steps * BATCH / statistics.median(clock), steps * BATCH / statistics.median(cpu)


def main() -> None:
    parser = parser_for(__doc__, list(MODELS), rounds=5)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--din-rows", type=int, default=300_000)
    parser.add_argument("--steps", type=int, default=500, help="in a round")
    parser.add_argument("--latency", type=float, default=0, help="of a read, in milliseconds")
    options = parser.parse_args()
    built = {part: records_for(MODELS[part], options)["clickforest"] for part in options.only}
    if options.build_only:
        return
    allowed = sorted(os.sched_getaffinity(0))
    counts = sorted({len(allowed), *(2**n for n in range(len(allowed).bit_length()))})
    results: dict[str, dict[str, float]] = {}
    for part, records in built.items():
        if options.latency:
            records.shards = SlowShards(records.shards, options.latency / 1000)
        rates = results[part] = {}
        for count in counts:
            os.sched_setaffinity(0, allowed[:count])  # new threads inherit it
            clock, cpu = measure(MODELS[part], records, options.steps, options.rounds)
            rates |= {f"cores: {count}": clock, f"cores: {count}, by CPU time": cpu}
        show(f"{part}, {records.schema.rows:,} ids: rows a second", rates, ",.0f")
        keep(results, options.json)


if __name__ == "__main__":
    main()
