"""Training rows a second, at width 16, layers of 256, 128 and 64, and batches of 4,096.

deepfm, wide_deep  on 39 fields with about 1.6M ids, and 13 numbers
din                on histories of items and their categories, 25 events long on average
table              our DeepFM with the same log hashed into 10M ids and into 100,000

We read, shuffle and batch records from disk in the real training loop. The peers get the same
encoded rows in memory. Start-up and validation are left out on both sides. A peer runs `tuned`
for speed, with AdaGrad and no L2 penalty, and also with its default penalty and Adam.
Peers compute in float32; we do so too, beside our default precision.
"""

import argparse
import functools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import clickforest
from benchmarks import logs
from benchmarks.commands import ROOT, VARIABLES, in_turns, keep, parser_for, show
from benchmarks.environments import WORK, environment
from benchmarks.peers import PINS
from benchmarks.peers.steps import ATTENTION, BATCH, HIDDEN, WIDTH, Steps
from clickforest.models.options import ModelOptions, TrainOptions
from clickforest.models.registry import parse_model
from clickforest.pipeline.measures.task import CLICK
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import imports

PEERS = {
    "DeepCTR": ("tensorflow", "train_deepctr"),
    "DeepCTR-Torch": ("torch", "train_deepctr_torch"),
    "FuxiCTR": ("torch", "train_fuxictr"),
}
TABLES = {"100,000 ids": 100_000, "10M ids": 10_000_000}
PEER_ROWS = 64 * BATCH


def records_for(part: str, options: argparse.Namespace) -> dict[str, Records]:
    def prepared(name: str, job: dict[str, Any]) -> Records:
        return clickforest.prepare(job, WORK / "training" / name)

    if part == "din":
        rows = options.din_rows
        return {"clickforest": prepared(f"shop-{rows}", logs.shop_job(rows))}
    rows = options.rows
    job = functools.partial(logs.wide_job, logs.wide(rows))
    if part == "table":
        return {
            name: prepared(f"hashed-{rows}-{ids}", job(hash_buckets=ids // len(logs.IDS)))
            for name, ids in TABLES.items()
        }
    return {"clickforest": prepared(f"wide-{rows}", job(min_count=1, max_size=195_000))}


def for_peers(records: Records) -> str:
    """Training rows as `peers.steps.Rows` takes them. The file goes when the records do."""
    if not (path := records.folder / "peers.npz").exists():
        schema, examples = records.schema, records.sample("train", PEER_ROWS)
        encoded, columns = examples.encoded, {"label": examples.label}
        for field, ids in zip(schema.singles, encoded.ids.T, strict=True):
            columns[field.name] = ids - schema.block(field.name).first + 1
        for field, (lengths, items) in zip(schema.lists, encoded.lists(), strict=True):
            columns[field.name] = padded = np.zeros((len(lengths), logs.HISTORY), np.int32)
            real = np.arange(logs.HISTORY) < lengths[:, None]
            padded[real] = items - schema.block(field.name).first + 1
        columns |= {f"{k}_value": v for k, v in zip(schema.values, encoded.values.T, strict=True)}
        sizes = {field.name: schema.block(field.name).size + 1 for field in schema.singles}
        np.savez(path, sizes=json.dumps(sizes), **columns)
    return str(path)


def unchecked_loop(model: ModelOptions, records: Records, **train: Any) -> Any:
    """The real training loop, on the defaults, but with no checks on validation rows."""
    imports.tensorflow()
    from clickforest.models.training import defaults, devices
    from clickforest.models.training.loop import Loop

    model, sizes = defaults.sized(model, records.schema), (records.rows, records.schema)
    replicas = devices.strategy().num_replicas_in_sync
    resolved = defaults.resolve(
        TrainOptions(**train), model, *sizes, CLICK, replicas, devices.bfloat16()
    )
    loop = Loop(records, model, resolved, 0, devices.strategy())
    loop.check = lambda *_: None
    loop.reset()
    return loop


def stepping(loop: Any) -> Steps:
    from clickforest.models.training.validation import Trial

    def steps(batches: int) -> float:
        last = int(loop.stepper.step.numpy()) + batches
        epochs = (last - 0.5) * loop.stepper.epochs_per_step
        loop.options = loop.options.model_copy(update={"epochs": epochs})
        began = time.perf_counter()
        loop.run(Trial(), f"Training {loop.network.name}", lambda trial: None)
        seconds = time.perf_counter() - began
        assert int(loop.stepper.step.numpy()) == last
        return seconds

    return steps


def ours(name: str, records: Records, **train: Any) -> Steps:
    shape = {"attention": ATTENTION} if name == "din" else {}
    model = parse_model({"name": name, "width": WIDTH, "hidden": HIDDEN, **shape})
    return stepping(unchecked_loop(model, records, batch_size=BATCH, **train))


@contextmanager
def peer_process(peer: str) -> Iterator[Callable[..., float]]:
    """`ask(model, data, tuned, batches)`, which trains in the peer's environment."""
    group, module = PEERS[peer]
    command = [str(environment(group, PINS[group])), "-m", f"benchmarks.peers.{module}"]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as chatter,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=chatter, text=True, cwd=ROOT, env=VARIABLES
        ) as worker,
    ):

        def ask(*request: object) -> float:
            assert worker.stdout
            print(json.dumps(request), file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                chatter.seek(0)
                raise SystemExit(f"{chatter.read()[-4000:]}\n{peer} failed")
            return float(answer)

        yield ask


def rate(steps: Steps, seconds: float, size: int = BATCH) -> Callable[[], float]:
    """Warms a trainer up, and gives what measures its rows a second for about `seconds`."""
    steps(2)
    batches = max(round(seconds * 3 / steps(3)), 3)
    return lambda: batches * size / steps(batches)


def main() -> None:
    parser = parser_for(__doc__, ["deepfm", "wide_deep", "din", "table"], rounds=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--din-rows", type=int, default=300_000)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each trainer in a round")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    recipes = ["tuned", "default"]
    parser.add_argument("--recipes", nargs="+", choices=recipes, default=recipes)
    options = parser.parse_args()
    peers = options.peers if options.only != ["table"] else []
    built = {part: records_for(part, options) for part in options.only}
    data = {part: for_peers(built[part]["clickforest"]) for part in built if part != "table"}
    for group in {PEERS[peer][0] for peer in peers}:
        environment(group, PINS[group])
    if options.build_only:
        return
    results: dict[str, dict[str, float]] = {}
    with ExitStack() as stack:
        workers = {peer: stack.enter_context(peer_process(peer)) for peer in peers}
        for part, records in built.items():
            model = "deepfm" if part == "table" else part
            trainers = {name: ours(model, rows) for name, rows in records.items()}
            if part in data:
                trainers["clickforest, float32"] = ours(
                    model, records["clickforest"], mixed_precision=False
                )
            trainers |= {
                f"{peer}, {recipe}": functools.partial(ask, model, data[part], recipe == "tuned")
                for peer, ask in workers.items()
                for recipe in options.recipes
                if part in data
            }
            timers = {name: rate(steps, options.seconds) for name, steps in trainers.items()}
            rates = in_turns(timers, options.rounds)
            ids = " and ".join(f"{rows.schema.rows:,}" for rows in records.values())
            show(f"{part}, {ids} ids: rows a second", rates, ",.0f")
            ratios = {}
            if part == "table":
                ratios["step at 10M / step at 100,000"] = rates["100,000 ids"] / rates["10M ids"]
            for recipe in options.recipes:
                if theirs := [value for name, value in rates.items() if name.endswith(recipe)]:
                    ratios[f"clickforest / fastest peer, {recipe}"] = rates["clickforest"] / max(
                        theirs
                    )
            show("Ratios", ratios, ".2f")
            results[part] = rates | ratios
            keep(results, options.json)


if __name__ == "__main__":
    main()
