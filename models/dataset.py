"""A run's records as a `tf.data.Dataset`, for Keras's `predict`, `evaluate` and `fit`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clickforest.pipeline.encoding.schema import Schema
from clickforest.pipeline.stored.records import Records
from clickforest.runtime import imports
from clickforest.runtime.errors import UserError, nearest, quoted
from clickforest.runtime.storage import Folder
from clickforest.serving.stores import accepts_url

if TYPE_CHECKING:
    import tensorflow as tf


@accepts_url("network", "records")
def dataset(directory: Folder, split: str = "train", batch_size: int = 512) -> "tf.data.Dataset":
    """(inputs, labels [rows, tasks], weights [rows]) for `networks(directory)`, in stored order.

    With several labels the weights are [rows, tasks], and 0 where a label is unknown.
    """
    tf = imports.tensorflow()
    from clickforest.models.image_cache import ImageCache
    from clickforest.models.trained import Trained

    if batch_size < 1:
        raise UserError(f"`batch_size` must be at least 1, not {batch_size}")
    trained = Trained.load(Path(directory) / "network")
    records = _records_for(trained.schema, Path(directory) / "records")
    splits = [name for name, rows in records.rows.items() if rows]
    if split not in splits:
        raise UserError(f"{records.folder} has no {quoted(split)} rows; {nearest(split, splits)}")
    image_cache = ImageCache(records, trained.networks[0])
    every = records.with_every_label()
    bounds = np.cumsum([0, *records.index[split][:, 3]])
    starts = range(0, records.rows[split], batch_size)

    def batches() -> Iterator[tuple[object, np.ndarray, np.ndarray]]:
        for start in starts:
            stop = start + batch_size
            blocks = np.flatnonzero((bounds[:-1] < stop) & (bounds[1:] > start))
            first = bounds[blocks[0]]
            examples = every.read(split, blocks).take(slice(start - first, stop - first))
            label, weight = np.nan_to_num(examples.label), examples.weight
            if split == "train":  # the network predicts the rate before negatives were dropped
                weight = records.weight_with_dropped(examples)
            yield (
                image_cache.batch(examples.encoded),
                label,
                weight if len(records.labels) > 1 else weight[:, 0],
            )

    spec = trained.networks[0].example_spec()
    found = tf.data.Dataset.from_generator(batches, output_signature=spec)
    return found.apply(tf.data.experimental.assert_cardinality(len(starts)))


def _records_for(schema: Schema, folder: Path) -> Records:
    """Those that `schema` encoded. Others cannot be translated: they have lost the tokens that
    they did not know, and have scaled and bucketed the numbers in their own way."""
    prepared = Records(folder)
    for records in filter(None, [prepared.refit, prepared]):
        tables = zip(records.schema.vocabulary_table, schema.vocabulary_table, strict=True)
        same_tokens = all(np.array_equal(ours, theirs) for ours, theirs in tables)
        same_features = list(records.schema.features.values()) == list(schema.features.values())
        if same_tokens and same_features:
            return records
    raise UserError(
        f"{folder} has other ids than the network in service, as after a held-back run or a "
        "rollback; promote the version that was trained on it, or train again"
    )
