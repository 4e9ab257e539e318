"""Turns examples into the batches that a step takes."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from clickforest.models.image_cache import ImageCache
from clickforest.models.network import Network
from clickforest.pipeline.stored.records import Examples
from clickforest.runtime.errors import UserError
from clickforest.runtime.jit import routine

_SAMPLES, _GROWTH = 8, 1.25
_BY_ROW = ("ids", "values", "label", "weight")


@routine
def _renumber(ids: np.ndarray, places: np.ndarray, rows: np.ndarray) -> int:
    """Lists the distinct ids in `rows`, replaces each id by its place there, and counts them.

    `places` has an entry for each table row, and is all zeros before and after.
    """
    count = 0
    for i in range(len(ids)):
        row = rows[count] = ids[i]
        place = places[row]
        count += place == 0
        places[row] = place = place if place else count
        ids[i] = place - 1
    for i in range(count):
        places[rows[i]] = 0
    return count


class Feeder:
    """A batch gains `label`, `weight` and `rows`: the table rows that it touches, each once.
    Its ids and items then lead into `rows`."""

    def __init__(
        self, network: Network, image_cache: ImageCache, replicas: int, mean_weight: float
    ):
        self.network, self.image_cache, self.replicas = network, image_cache, replicas
        self.mean_weight = np.float32(mean_weight)
        self.places = np.zeros(network.schema.rows, np.int32)
        self.room: np.ndarray | None = None
        """For the rows, and for each list's items."""

    def fix_shapes(self, stream: Iterable[Examples]) -> None:
        """Pads all later batches, as XLA compiles anew for each shape.

        A batch's shape depends on itself and on the stream's start alone. So a resumed run has
        the shapes, and with them the rounding, of an unbroken one.
        """
        first = itertools.islice(stream, _SAMPLES)
        sizes = [_sizes(batch) for examples in first for batch in self(examples)]
        self.room = 1.03 * np.mean(sizes, 0) + 4 * np.std(sizes, 0) + 32

    def __call__(self, examples: Examples) -> list[dict[str, Any]]:
        """One batch for each replica of this machine."""
        size = examples.rows // self.replicas
        parts = [examples.take(slice(i, i + size)) for i in range(0, examples.rows, size)]
        return tf.nest.map_structure(tf.constant, [self._batch(part) for part in parts])

    def _batch(self, examples: Examples) -> dict[str, Any]:
        batch = self.image_cache.batch(examples.encoded)
        singles = np.minimum(batch["ids"], self.network.last_rows)
        parts = [singles.ravel(), *(items for _, items in batch["lists"])]
        ids = np.concatenate(parts)
        if ids.view(np.uint32).max(initial=0) >= len(self.places):  # compiled code checks no index
            raise UserError("the records hold an id that their schema lacks; prepare them again")
        rows = np.empty_like(ids)
        rows = rows[: _renumber(ids, self.places, rows)]
        flat, *lists = np.split(ids, np.cumsum([len(part) for part in parts[:-1]]))
        batch |= {
            "rows": rows,
            "ids": flat.reshape(singles.shape),
            "lists": [(old[0], new) for old, new in zip(batch["lists"], lists, strict=True)],
            "label": examples.label,
            "weight": examples.weight / self.mean_weight,
        }
        return batch if self.room is None else self._padded(batch, self.room)

    def _padded(self, batch: dict[str, Any], room: np.ndarray) -> dict[str, Any]:
        """Spare items go to one more row, of no weight, so that no model need know of them."""
        excess = max(1, *(_sizes(batch) / room))
        rows, *room = np.ceil(room * _GROWTH ** math.ceil(math.log(excess, _GROWTH))).astype(int)
        batch["rows"] = _filled(batch["rows"], rows, self.network.schema.rows)
        count = len(batch["label"]) + bool(batch["lists"])
        batch["lists"] = [
            (_filled(lengths, count, size - len(items)), _filled(items, size))
            for (lengths, items), size in zip(batch["lists"], room, strict=True)
        ]
        return batch | {key: _filled(batch[key], count) for key in _BY_ROW}


def _sizes(batch: dict[str, Any]) -> np.ndarray:
    return np.array([len(batch["rows"]), *(len(items) for _, items in batch["lists"])])


def _filled(array: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    more = np.full((size - len(array), *array.shape[1:]), value, array.dtype)
    return np.concatenate([array, more]) if len(more) else array
