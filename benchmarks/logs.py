"""Simulated logs for the benchmarks, made once and kept, and the jobs that describe them."""

import itertools
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from isal import igzip
from pyarrow import csv, parquet

from benchmarks.environments import WORK
from clickforest.simulation import simulate

LABEL = "click"
NUMBERS = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
HISTORY = 50


def _kept(name: str, make: Callable[[Path], object]) -> Path:
    path = WORK / "logs" / name
    if not path.exists():
        print(f"Making {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        make(draft := path.with_name(f"draft-{name}"))
        draft.rename(path)
    return path


def wide(rows: int, seed: int = 0) -> Path:
    """13 counts and 26 long-tailed ids, as CSV."""
    return _kept(f"wide-{rows}-{seed}.csv", lambda path: simulate(path, rows, seed, "wide"))


def wide_job(train: Path, **id_options: int) -> dict[str, Any]:
    ids = {name: {"kind": "categorical", **id_options} for name in IDS}
    features = dict.fromkeys(NUMBERS, "numeric") | ids
    return {"data": {"train": str(train)}, "label": LABEL, "features": features}


def job_file(job: dict[str, Any], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "job.yaml").write_text(json.dumps(job))
    return path


def rewritten(source: Path, rows: int, files: int, packed: bool) -> Path:
    """A pattern for the `rows` rows of `source`, cut into files, gzipped or not."""
    ending = ".csv.gz" if packed else ".csv"

    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with source.open("rb") as lines:
            header = next(lines)
            for number in range(files):
                with (igzip.open if packed else open)(folder / f"{number:04}{ending}", "wb") as out:
                    out.write(header)
                    part = itertools.islice(lines, -(-rows // files))
                    while text := b"".join(itertools.islice(part, 10_000)):
                        out.write(text)

    return _kept(f"{source.stem}-in-{files}{ending}", make) / f"*{ending}"


def converted(source: Path, ending: str) -> Path:
    """The rows of a CSV file as .csv.gz, .jsonl or .parquet."""

    def make(path: Path) -> None:
        if ending == ".csv.gz":
            path.write_bytes(igzip.compress(source.read_bytes()))
            return
        table = csv.read_csv(
            source, convert_options=csv.ConvertOptions(column_types=dict.fromkeys(IDS, pa.string()))
        )
        if ending == ".parquet":
            parquet.write_table(table, path, row_group_size=50_000)
        else:
            table.to_pandas().to_json(path, orient="records", lines=True)

    return source if ending == ".csv" else _kept(source.stem + ending, make)


def varied(kind: str, rows: int) -> Path:
    """A simulated log, with a column `id`. That of `clicks` also has times and vectors."""

    def make(path: Path) -> None:
        frame, random = pd.read_csv(simulate(path, rows, kind=kind)), np.random.default_rng(0)
        frame["id"] = "i" + pd.Series(random.integers(300, size=rows)).astype(str)
        if kind == "clicks":
            frame["seconds"] = np.sort(random.integers(1_700_000_000, 1_702_000_000, rows))
            frame["iso"] = pd.to_datetime(frame.seconds, unit="s")
            frame["spelled"] = frame.iso.dt.strftime("%d/%m/%Y %H:%M:%S")
            vectors = random.normal(size=(rows, 8)).round(4).tolist()
            frame["vector"] = ["|".join(map(str, vector)) for vector in vectors]
        frame.to_csv(path, index=False)

    return _kept(f"{kind}-{rows}.csv", make)


def repeated(source: Path, times: int) -> Path:
    """More rows with the very same ids."""

    def make(path: Path) -> None:
        with path.open("wb") as out:
            for number in range(times):
                with source.open("rb") as lines:
                    if number:
                        lines.readline()
                    shutil.copyfileobj(lines, out)

    return _kept(f"{source.stem}-times-{times}.csv", make) if times > 1 else source


def shop_job(rows: int) -> dict[str, Any]:
    """Users, 400,000 items in 1,000 categories, and histories of 1 to 50 events, 25 on average.

    The clicks are noise: this log is only for speed.
    """

    def make(path: Path) -> None:
        random = np.random.default_rng(0)
        ends = np.append(0, random.integers(1, HISTORY + 1, rows).cumsum())
        item, past = ((400_000 ** random.random(n)).astype(int) for n in (rows, ends[-1]))
        columns = {
            LABEL: random.integers(2, size=rows),
            "user": (200_000 ** random.random(rows)).astype(int),
            "item": item,
            "category": item % 1_000,
            "hist_item": pa.LargeListArray.from_arrays(ends, past),
            "hist_category": pa.LargeListArray.from_arrays(ends, past % 1_000),
        }
        parquet.write_table(pa.table(columns), path, row_group_size=50_000)

    features: dict[str, Any] = dict.fromkeys(("user", "item", "category"), "categorical")
    for name in ("item", "category"):
        features[f"hist_{name}"] = {"kind": "sequence", "of": name, "max_length": HISTORY}
    train = _kept(f"shop-{rows}.parquet", make)
    return {"data": {"train": str(train)}, "label": LABEL, "features": features}
