"""Counters and side tables: the backfill against DuckDB, and the live calls.

python -m benchmarks.events backfill [--rows 10000000] [--growth 10]
python -m benchmarks.events live RUN FILE [--valkey redis://127.0.0.1:PORT]

`backfill` needs the `duckdb` package. `live` takes a run with counters, and a later file of its
events; the first key of its first side table, or else of its first counter, is what is ranked.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd

import clickforest
from benchmarks.commands import in_turns
from benchmarks.environments import WORK
from benchmarks.scorers import race
from clickforest.cli.terminal import show

KEYS = [["item"], ["user"], ["user", "item"]]
SPANS = [600, 3600, 28_800, 259_200]
CANDIDATES, BATCH = 500, 1000


def ours(log: Path, folder: Path) -> float:
    """All of `prepare`, from the Parquet file to records."""
    counters = {"_".join(by) + "s": {"kind": "counter", "by": by, "spans": SPANS} for by in KEYS}
    job = {"data": {"train": str(log)}, "label": "click", "time": "time", "refit": False}
    began = time.perf_counter()
    clickforest.prepare(job | {"features": {"item": "categorical"} | counters}, folder / "run")
    taken = time.perf_counter() - began
    shutil.rmtree(folder / "run")
    return taken


def duckdb_windows(log: Path, folder: Path) -> float:
    """The count and the clicks in each span, and the first and last time, to a Parquet file."""
    import duckdb

    columns = []
    for by in map(", ".join, KEYS):
        over = (
            f"OVER (PARTITION BY {by} ORDER BY time RANGE BETWEEN {{}} PRECEDING AND 61 PRECEDING)"
        )
        columns += [
            f"{f} {over.format(span)}" for span in SPANS for f in ("count(*)", "sum(click)")
        ]
        columns += [f"time - {f}(time) {over.format('UNBOUNDED')}" for f in ("min", "max")]
    query = f"SELECT click, {', '.join(columns)} FROM read_parquet($log)"
    began = time.perf_counter()
    with duckdb.connect(config={"temp_directory": str(folder / "spill")}) as database:
        found = database.sql(query, params={"log": str(log)})
        found.write_parquet(str(folder / "windows.parquet"), compression="uncompressed")
    return time.perf_counter() - began


def backfill(options: argparse.Namespace, folder: Path) -> None:
    log = clickforest.simulate(folder / "events.parquet", options.rows, kind="events")
    ours(clickforest.simulate(folder / "small.parquet", 10_000, kind="events"), folder)  # compiles
    contenders = {"ours": lambda: ours(log, folder), "DuckDB": lambda: duckdb_windows(log, folder)}
    seconds = in_turns(contenders, options.rounds, ["DuckDB"])
    lines = [
        [f"{name}, {options.rows:,} events", f"{taken:.1f}"] for name, taken in seconds.items()
    ]
    if options.growth > 1:
        more = options.growth * options.rows
        clickforest.simulate(log, more, kind="events")
        lines.append([f"ours, {more:,} events", f"{ours(log, folder):.1f}"])
    show(["", "seconds"], lines)


def redis_increments(url: str, scorer: clickforest.Scorer, label: str):
    """One pipeline with a count and a label sum for each counter, and no decay or window."""
    import valkey

    client, counters = valkey.from_url(url), [f for f in scorer.joiner.live if f.kind == "counter"]

    def observe(rows: list[dict]) -> None:
        pipeline = client.pipeline(transaction=False)
        for row in rows:
            for feature in counters:
                key = f"benchmark:{feature.name}:{':'.join(str(row[name]) for name in feature.by)}"
                pipeline.hincrby(key, "shown", 1).hincrby(key, "clicks", int(row[label]))
        pipeline.execute()

    return observe


def live(options: argparse.Namespace, folder: Path) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    scorer, seconds = clickforest.load(options.run, state=folder / "state"), options.seconds
    joiner, label = scorer.joiner, scorer.manifest.label.column
    read = pd.read_parquet if options.file.suffix == ".parquet" else pd.read_csv
    events = read(options.file)[[*joiner.own, label]]
    time_column = joiner.rules.clock.name
    if events[time_column].dtype.kind == "M":
        events[time_column] = events[time_column].astype("datetime64[s]").astype(int)
    events = events.astype({c: object for c in events if events[c].hasnans}).where(
        events.notna(), None
    )
    scorer.observe(events[: 2 * BATCH])
    later = events[2 * BATCH :]
    rows = later[:BATCH].drop(columns=label).to_dict("records")
    whole = scorer._table(rows).to_pylist()
    lines = []

    def compare(title: str, ours, theirs, count: int = 1) -> None:
        own, other = race(ours, theirs, seconds=seconds)
        lines.append([title, f"{own / count:,.2f}", f"{other / count:,.2f}", f"{other / own:.2f}x"])

    compare(
        "score; the same row with every value given",
        (scorer.score, rows),
        (scorer.model.score, whole),
    )

    item = next(iter([*(join.key for join in joiner.rules.joins[::-1]), joiner.live[0].by]))[0]
    context = {name: value for name, value in rows[0].items() if name != item}
    ids = pd.DataFrame({item: events[item].drop_duplicates()[:CANDIDATES]})
    joined = scorer._table([context | row for row in ids.to_dict("records")])
    forms = {
        "dicts": (ids.to_dict("records"), joined.to_pylist()),
        "frames": (ids, pd.DataFrame(joined.to_pylist())),
    }
    for name, (own, other) in forms.items():
        rank = (lambda candidates: scorer.rank(context, candidates), [own])
        compare(
            f"rank; score_many on joined rows ({name})",
            rank,
            (scorer.model.score_many, [other]),
            len(ids),
        )

    if options.valkey:
        increments = redis_increments(options.valkey, scorer, label)
        for size in (1, BATCH):
            frames = [later[start : start + size] for start in range(0, 20 * BATCH, size)[:2000]]
            dicts = [frame.to_dict("records") for frame in frames]
            complete = [
                [r | j for r, j in zip(d, scorer._table(d).to_pylist(), strict=True)]
                for d in dicts[:20]
            ]
            compare(
                f"observe {size:,}; increments",
                (scorer.observe, dicts),
                (increments, complete),
                size,
            )
        compare(
            f"observe a frame of {BATCH:,}; increments",
            (scorer.observe, frames),
            (increments, complete),
            BATCH,
        )
    show(["ours; the other", "ours, µs a row", "the other", "ratio"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("backfill"), commands.add_parser("live")
    first.add_argument("--rows", type=int, default=10_000_000)
    first.add_argument("--growth", type=int, default=1, help="also time so many times the rows")
    first.add_argument("--rounds", type=int, default=3)
    first.set_defaults(measure=backfill)
    second.add_argument("run", type=Path)
    second.add_argument("file", type=Path)
    second.add_argument("--valkey", help="a server of your own, which it writes keys to")
    second.add_argument("--seconds", type=float, default=2, help="for each comparison")
    second.set_defaults(measure=live)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        options.measure(options, Path(folder))


if __name__ == "__main__":
    main()
