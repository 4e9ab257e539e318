"""Turns examples into the batches that a step takes."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from clickforest.models.image_cache import ImageCache
from clickforest.models.network import Batch, Network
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
        row = ids[i]
        rows[count] = row  # kept only if the id is new, which spares a branch
        place = places[row]
        count += place == 0
        place = place if place else count
        places[row] = place
        ids[i] = place - 1
    for i in range(count):
        places[rows[i]] = 0
    return count


class Feeder:
    """A batch gains `label`, `weight` and `rows`: the table rows that it touches, each once.
    Its ids and items then index `rows`."""

    def __init__(
        self, network: Network, image_cache: ImageCache, replicas: int, mean_weight: float
    ):
        self.network, self.image_cache, self.replicas = network, image_cache, replicas
        self.mean_weight = np.float32(mean_weight)
        self.places = np.zeros(network.schema.rows, np.int32)
        self.capacity: np.ndarray | None = None
        """The padded number of table rows, then of each list's items."""

    def fix_shapes(self, stream: Iterable[Examples]) -> None:
        """Pads all later batches, as XLA compiles anew for each shape.

        A batch's shape depends on itself and on the stream's start alone. So a resumed run has
        the shapes, and with them the rounding, of an unbroken one.
        """
        first = itertools.islice(stream, _SAMPLES)
        sizes = [_sizes(batch) for examples in first for batch in self(examples)]
        self.capacity = 1.03 * np.mean(sizes, 0) + 4 * np.std(sizes, 0) + 32

    def __call__(self, examples: Examples) -> list[Batch]:
        """One batch for each replica of this machine."""
        size = examples.rows // self.replicas
        shares = [examples.take(slice(i, i + size)) for i in range(0, examples.rows, size)]
        return tf.nest.map_structure(tf.constant, [self._batch(share) for share in shares])

    def _batch(self, examples: Examples) -> Batch:
        batch = self.image_cache.batch(examples.encoded)
        singles = np.minimum(batch["ids"], self.network.last_rows)
        arrays = [singles.ravel(), *(items for _, items in batch["lists"])]
        ids = np.concatenate(arrays)
        if ids.view(np.uint32).max(initial=0) >= len(self.places):  # compiled code checks no index
            raise UserError("the records hold an id that their schema lacks; prepare them again")
        rows = np.empty_like(ids)
        count = _renumber(ids, self.places, rows)
        ends = np.cumsum([len(array) for array in arrays])
        single_ids, *items = np.split(ids, ends[:-1])
        lengths = [lengths for lengths, _ in batch["lists"]]
        batch |= {
            "rows": rows[:count],
            "ids": single_ids.reshape(singles.shape),
            "lists": tuple(zip(lengths, items, strict=True)),
            "label": examples.label[:, None],
            "weight": examples.weight / self.mean_weight,
        }
        return batch if self.capacity is None else self._padded(batch, self.capacity)

    def _padded(self, batch: Batch, capacity: np.ndarray) -> Batch:
        """Spare items go to one more row, of no weight, so that no model need know of them."""
        excess = max(1, *(_sizes(batch) / capacity))
        growth = _GROWTH ** math.ceil(math.log(excess, _GROWTH))
        table_rows, *list_sizes = np.ceil(capacity * growth).astype(int)
        batch["rows"] = _filled(batch["rows"], table_rows, self.network.schema.rows)
        count = len(batch["label"]) + bool(batch["lists"])
        batch["lists"] = tuple(
            (_filled(lengths, count, size - len(items)), _filled(items, size))
            for (lengths, items), size in zip(batch["lists"], list_sizes, strict=True)
        )
        return batch | {key: _filled(batch[key], count) for key in _BY_ROW}


def _sizes(batch: Batch) -> np.ndarray:
    return np.array([len(batch["rows"]), *(len(items) for _, items in batch["lists"])])


def _filled(array: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    more = np.full((size - len(array), *array.shape[1:]), value, array.dtype)
    return np.concatenate([array, more]) if len(more) else array
