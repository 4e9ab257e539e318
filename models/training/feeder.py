"""Turns examples into the batches that a step takes."""

import itertools
import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from clickforest.models.image_cache import ImageCache
from clickforest.models.network import Batch, Network
from clickforest.models.training.stream import Stream
from clickforest.models.training.touched_rows import Renumbering
from clickforest.pipeline.stored.records import Examples
from clickforest.runtime.threads import cores, in_threads

_SAMPLES, _GROWTH = 8, 1.25
_BY_ROW = ("ids", "values", "label", "weight")
_MOST_THREADS = 8  # each takes memory, and all share the interpreter's lock


class Feeder:
    """A batch gains `label`, `weight` and `rows`: the table rows that it touches, each once.

    Its ids and items then index `rows`. They are uint32, as TensorFlow keeps int32 tensors in the
    host's memory, and each step would have to wait for their copy.
    """

    def __init__(
        self, network: Network, image_cache: ImageCache, devices: Sequence[str], mean_weight: float
    ) -> None:
        """`devices` are those of this machine's replicas."""
        self.network, self.image_cache, self.devices = network, image_cache, devices
        self.mean_weight = np.float32(mean_weight)
        self.renumber = Renumbering(network.schema.rows)
        self.threads = min(cores(), _MOST_THREADS)
        self.capacity: np.ndarray | None = None
        """The padded number of table rows, then of each list's items."""

    def prefetch(self, stream: Stream, step: int) -> Generator[list[Batch], None, None]:
        """The batches after `step` steps, which threads make and copy to the devices in advance."""
        with closing(stream.parts(step, self.threads)) as parts:
            yield from in_threads(lambda own: self(stream.join(own)), parts, self.threads)

    def fix_shapes(self, stream: Iterable[Examples]) -> None:
        """Pads all later batches, as XLA compiles anew for each shape.

        A batch's shape depends on itself and on the stream's start alone. So a resumed run has
        the shapes, and with them the rounding, of an unbroken one.
        """
        first = itertools.islice(stream, _SAMPLES)
        sizes = [_sizes(batch) for examples in first for batch in self(examples)]
        self.capacity = 1.03 * np.mean(sizes, 0) + 4 * np.std(sizes, 0) + 32

    def __call__(self, examples: Examples) -> list[Batch]:
        """One batch for each replica of this machine, on its device."""
        size, batches = examples.rows // len(self.devices), []
        for number, device in enumerate(self.devices):
            batch = self._batch(examples.take(slice(number * size, (number + 1) * size)))
            with tf.device(device):
                batches.append({key: _tensors(entry) for key, entry in batch.items()})
        return batches

    def _batch(self, examples: Examples) -> Batch:
        encoded = examples.encoded
        pictures = self.image_cache.pictures(encoded)
        if pictures:
            encoded = encoded._replace(ids=np.minimum(encoded.ids, self.network.last_rows))
        batch = self.renumber(encoded)._asdict() | {
            "values": encoded.values,
            "pictures": pictures,
            "label": np.nan_to_num(examples.label.reshape(examples.rows, -1)),  # of no weight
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


@dataclass
class _Lent:
    """An array that nothing will change. `tf.constant` would copy a bare one twice."""

    array: np.ndarray

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.array


def _tensors(entry: np.ndarray | tuple) -> tf.Tensor | tuple:
    """`tf.nest` would take longer to walk a batch than the copies take."""
    return tuple(map(_tensors, entry)) if isinstance(entry, tuple) else tf.constant(_Lent(entry))


def _sizes(batch: Batch) -> np.ndarray:
    return np.array([len(batch["rows"]), *(len(items) for _, items in batch["lists"])])


def _filled(array: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    if len(array) == size:
        return array
    filled = np.empty((size, *array.shape[1:]), array.dtype)
    filled[: len(array)], filled[len(array) :] = array, value
    return filled
