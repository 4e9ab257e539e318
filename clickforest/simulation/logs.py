"""`simulate`: draws the rows of each kind of log, and writes them.

Each id's effects are fixed, and the seed only draws the rows, so two seeds are like two days of
one site.
"""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from clickforest.pipeline.measures.metrics import sigmoid
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError, nearest, quoted

Drawn = tuple[dict[str, object], np.ndarray]
"""Columns, and each row's true logit."""
_CHUNK, _EFFECTS = 100_000, 1 << 16
_DAY, _WEEK, _ITEM_SECONDS = 86_400, 7 * 86_400, 1800
_MONDAY = 1_704_067_200  # 1 January 2024


def _effect(name: str, ids: np.ndarray, count: int = 0) -> np.ndarray:
    """A standard normal number for each id, or `count` of them."""
    shape = (_EFFECTS, count) if count else _EFFECTS
    return np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)[ids % _EFFECTS]


def _skewed(random: np.random.Generator, rows: int, size: int) -> np.ndarray:
    """Ids below `size`, whose frequency falls about as 1 / rank."""
    return (np.exp(random.uniform(np.log(2), np.log(size + 2), rows)) - 2).astype(np.int64)


def _named(prefix: str, ids: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")


def _joined(items: pa.Array, lengths: np.ndarray, separator: str) -> pa.Array:
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), separator)


def _clicks(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    sizes = {"user": 5000, "item": 1000, "site": 50, "device": 4}
    ids = {name: _skewed(random, rows, size) for name, size in sizes.items()}
    price, position = random.lognormal(3, 1, rows).round(2), random.integers(1, 11, rows)
    unpriced = random.random(rows) < 0.05
    logit = -1.2 + sum(0.35 * _effect(name, ids[name]) for name in ids) - 0.35 * np.log(position)
    logit -= 0.3 * np.where(unpriced, 0, np.log(price.clip(0.01)) - 3)
    for a, b in (("user", "item"), ("site", "item"), ("site", "device")):
        logit += 0.45 * (_effect(a + b, ids[a], 2) * _effect(b + a, ids[b], 2)).sum(axis=1)
    columns = {name: _named(name[0], values) for name, values in ids.items()}
    return columns | {"price": pa.array(price, mask=unpriced), "position": position}, logit


def _histories(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    item, lengths = _skewed(random, rows, 300), random.integers(0, 12, rows)
    past, owner = _skewed(random, lengths.sum(), 300), np.repeat(np.arange(rows), lengths)
    related = np.bincount(owner, past % 10 == item[owner] % 10, rows) > 0
    columns = {"item": _named("i", item), "history": _joined(_named("i", past), lengths, "|")}
    return columns, -2 + 2.5 * related + 0.4 * _effect("item", item)


def _text(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    syllables = np.array([c + v for c in "bdfgklmnprstvz" for v in "aeiou"])
    words = np.random.default_rng(0).choice(syllables, (400, 3))
    vocabulary = pa.array(["".join(word) for word in words])
    title, query = random.integers(400, size=(rows, 5)), random.integers(400, size=(rows, 2))
    query = np.where(random.random((rows, 2)) < 0.4, title[:, 1:3], query)
    found = (query[:, :, None] == title[:, None]).any(axis=2).sum(axis=1)
    columns = {
        name: _joined(vocabulary.take(ids.ravel()), np.full(rows, ids.shape[1]), " ")
        for name, ids in (("query", query), ("title", title))
    }
    return columns, -2 + 1.2 * found + 0.4 * _effect("word", title).sum(axis=1)


def _images(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    from PIL import Image

    user, picture = _skewed(random, rows, 200), random.integers(300, size=rows)
    for number in np.unique(picture):
        path = folder / "pictures" / f"{number}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            colour = 128 + 40 * _effect("colour", number, 3)
            pixels = colour + np.random.default_rng(number).normal(0, 20, (24, 24, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    names = pc.binary_join_element_wise(_named("pictures/", picture), "png", ".")
    logit = -1 + 0.5 * _effect("user", user) + _effect("colour", picture, 3)[:, 0]
    return {"user": _named("u", user), "picture": names}, logit


def _wide(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    """The shape of a display-ad log: 13 counts, and 26 ids of 4 to 10 million values."""
    columns: dict[str, object] = {}
    logit, taste = np.full(rows, -1.3), np.zeros((2, rows))
    for i in range(1, 14):
        level, blank = random.normal(size=rows), random.random(rows) < 0.03 * i
        columns[f"I{i}"] = pa.array(np.exp(i / 3 + 1.3 * level).astype(np.int64), mask=blank)
        logit += 0.15 * (-1) ** i * level * ~blank
    for i, size in enumerate(np.geomspace(4, 10_000_000, 26).astype(int), 1):
        ids = _skewed(random, rows, size)
        digits = ((ids + i) * 2654435761 % 2**32).astype(">u4").tobytes().hex().encode()
        columns[f"C{i}"] = pa.array(np.frombuffer(digits, "S8")).cast(pa.string())
        logit += 0.15 * _effect(f"C{i}", ids)
        taste[i % 2] += _effect(f"taste{i}", ids)
    return columns, logit + taste[0] * taste[1] / 26


def _events(random: np.random.Generator, rows: int, folder: Path, seed: int) -> Drawn:
    """The week after so many weeks, of a site whose items are shown for a few hours each."""
    second = np.sort(random.integers(seed * _WEEK, (seed + 1) * _WEEK, rows))
    user, age = _skewed(random, rows, 2000), random.exponential(4 * 3600, rows).clip(max=_DAY)
    item = ((second - age + _DAY) // _ITEM_SECONDS).astype(np.int64)
    every = np.arange((max(seed + 1, 10) * _WEEK + _DAY) // _ITEM_SECONDS)
    topics = (_effect("topic", every) * 1000).astype(np.int64) % 8
    with storage.create(str(folder / "items.csv")) as file:
        csv.write_csv(pa.table({"item": _named("i", every), "topic": _named("t", topics)}), file)
    logit = -1.6 + _effect("quality", item) + 0.5 * _effect("user", user) - 0.1 * age / 3600
    logit += 0.6 * _effect("taste", 8 * user + topics[item])
    return {"time": _MONDAY + second, "user": _named("u", user), "item": _named("i", item)}, logit


KINDS: dict[str, Callable[[np.random.Generator, int, Path, int], Drawn]] = {
    draw.__name__[1:]: draw for draw in (_clicks, _histories, _text, _images, _wide, _events)
}


def simulate(out: str | Path, rows: int, seed: int = 0, kind: str = "clicks") -> Path:
    """Writes CSV, gzipped CSV or Parquet, by the name's ending, with `click` and its true
    `probability`. Pictures go into a folder beside it, and a side table into a file."""
    if kind not in KINDS:
        raise UserError(f"unknown kind {quoted(kind)}; {nearest(kind, KINDS)}")
    if rows < 1 or seed < 0:
        raise UserError("the number of rows must be at least 1, and the seed at least 0")
    out, random, writer = Path(out), np.random.default_rng(seed), None
    if not out.name.endswith((".csv", ".csv.gz", ".parquet")):
        raise UserError(f"{out} must end in .csv, .csv.gz or .parquet")
    with storage.create(str(out)) as file:
        sink = pa.CompressedOutputStream(file, "gzip") if out.suffix == ".gz" else file
        for start in range(0, rows, _CHUNK):
            columns, logit = KINDS[kind](random, min(_CHUNK, rows - start), out.parent, seed)
            chance = sigmoid(logit).round(6).clip(1e-6, 1 - 1e-6)
            click = (random.random(len(chance)) < chance).astype(np.int8)
            table = pa.table({"click": click, **columns, "probability": chance})
            if out.suffix == ".parquet":
                writer = writer or parquet.ParquetWriter(sink, table.schema)
            else:
                plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
                writer = writer or csv.CSVWriter(sink, table.schema, write_options=plain)
            writer.write_table(table)
        writer.close()  # type: ignore[union-attr]
        sink.close()
    return out
