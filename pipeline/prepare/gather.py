"""Last stage: stores the shards' index and the images, and brings the shards from scratch."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.log import SPLITS
from clickforest.pipeline.prepare import parse, write
from clickforest.pipeline.prepare.plan import Plan
from clickforest.pipeline.stored import records
from clickforest.pipeline.stored.records import LabelStatistics, RecordsManifest
from clickforest.pipeline.values import images
from clickforest.runtime import storage
from clickforest.runtime.errors import UserError, quoted
from clickforest.runtime.threads import in_threads

_COPIES, _COPY_BYTES = 8, 8 << 20


def index(
    plan: Plan, written: Sequence[write.Shard], draft: Path, manifest: RecordsManifest
) -> None:
    """Notes the sizes of the splits and the label's statistics in the manifest."""
    rows = {}
    for split in SPLITS:
        blocks = [shard.blocks for shard in written if shard.split == split]
        if not blocks and split != "test":
            raise plan.too_few(split)
        lines = np.concatenate([np.zeros((0, 4), np.int64), *blocks])
        np.save(draft / f"{split}.index.npy", lines)
        means = [shard.means for shard in written if shard.split == split]
        np.save(draft / f"{split}.means.npy", np.concatenate([np.zeros(0), *means]))
        rows[split] = int(lines[:, 3].sum())
    sums = np.sum([shard.sums for shard in written if shard.split == "train"], axis=0)
    for label, own in zip(plan.labels, sums, strict=True):
        if not own[1, 0]:
            where = f" with {quoted(label.after)}" if label.after else ""
            raise UserError(f"no training row{where} has the label {quoted(label.column)}")
        if not own[1, 1]:
            raise UserError(f"every training row has a weight of zero in {quoted(plan.log.weight)}")
    statistics = [(_statistics(*every), _statistics(*given_parent)) for every, given_parent in sums]
    manifest.rows = rows
    manifest.mean, manifest.deviation, manifest.mean_weight = statistics[0][0][:3]
    manifest.by_label = statistics if len(plan.labels) > 1 else []


def _statistics(rows: float, weight: float, total: float, squares: float) -> LabelStatistics:
    mean = float(total / weight)
    return LabelStatistics(
        mean, float(max(squares / weight - mean**2, 0) ** 0.5), float(weight / rows), int(rows)
    )


def fetch_shards(plan: Plan, written: Sequence[write.Written], draft: Path) -> None:
    """From the scratch folder. Those in an object store are streamed, several at a time."""

    def fetch(shard: write.Shard) -> None:
        name = records.shard_name(shard.split, shard.blocks[0, 0])
        if not storage.is_remote(plan.shards):
            shutil.move(f"{plan.shards}/{name}", draft / name)
            return
        with storage.open_file(f"{plan.shards}/{name}") as source, (draft / name).open("wb") as to:
            shutil.copyfileobj(source, to, _COPY_BYTES)

    shards = [shard for some in written for shard in some.shards]
    list(in_threads(fetch, shards, _COPIES))


def pictures(schema: Schema, parsed: Sequence[parse.Parsed], draft: Path) -> list[str]:
    """Stores each once, and gives their paths."""
    every = []
    for name in (name for name, feature in schema.inputs.items() if feature.holds_images):
        paths: dict[str, str] = {}
        for entry, path in (pair for piece in parsed for pair in piece.images[name].items()):
            first = paths.setdefault(entry, path)
            if os.path.normpath(first) != os.path.normpath(path) and (
                images.read(first) != images.read(path)
            ):
                raise UserError(
                    f"column {quoted(name)}: {quoted(entry)} names two different images, {first} "
                    f"and {path}; the forest knows an image by its name, so rename one"
                )
        ordered = [paths[entry] for entry in schema.tokens(name).to_pylist()]
        images.store(images.store_path(draft, schema.blocks[name].first), ordered)
        every += ordered
    return every
