"""All counters and histories of one model, in memory.

A *snapshot* is the same as an Arrow table with one row per key, in the order of the keys.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickforest.pipeline.events import index, kernels
from clickforest.pipeline.events.items import Items
from clickforest.pipeline.events.kernels import (
    AMOUNTS,
    HEAD,
    ITEM,
    KEYS,
    MAX_LENGTH,
    NEWEST,
    NEXT,
    NODES,
    NONE,
    RATES,
    SPANS,
    SUMS,
    TAIL,
    TIME,
    Memory,
)
from clickforest.pipeline.events.keys import HASH_BITS
from clickforest.pipeline.events.rules import Rules
from clickforest.pipeline.features.counter import Counter
from clickforest.pipeline.features.history import BuiltHistory
from clickforest.pipeline.values.arrays import as_lists, as_matrix, grown, one_array
from clickforest.runtime.jit import as_int, compiled, routine

LiveFeature = Counter | BuiltHistory

_SLOT_BYTES = 48  # for a key, on average
_KEPT_AT_THE_CAP = 0.75
_AHEAD = 8


class State:
    """It is not thread-safe. `memory` is replaced whenever it grows."""

    def __init__(
        self, features: Sequence[LiveFeature], rules: Rules, snapshot: pa.Table | None = None
    ) -> None:
        self.features, self.rules = features, rules
        spans = [
            feature.spans or [] if isinstance(feature, Counter) else [] for feature in features
        ]
        most = max(map(len, spans), default=0)
        self._rules = np.zeros((len(features), RATES + most))
        for rule, feature, own in zip(self._rules, features, spans, strict=True):
            rule[MAX_LENGTH] = feature.max_length if isinstance(feature, BuiltHistory) else 0
            rule[SPANS], rule[RATES:][: len(own)] = len(own), np.log(2) / np.array(own)
        self._width = SUMS + rules.amounts * most
        self._load(snapshot)

    def _load(self, snapshot: pa.Table | None) -> None:
        rules, self.items = self.rules, Items()
        timing = [rules.delay, rules.tick, rules.expiry, rules.quiet]
        keys, bounds = np.zeros(0, np.uint64), np.zeros(1, np.int64)
        records, nodes = np.zeros((0, self._width)), np.zeros((0, AMOUNTS + rules.amounts))
        if snapshot is not None and len(snapshot):
            lists, keys = one_array(snapshot["nodes"]), snapshot["key"].to_numpy()
            bounds = lists.offsets.to_numpy() - lists.offsets[0].as_py()
            records = np.pad(as_matrix(snapshot["record"]), [(0, 0), (NEWEST, 0)])
            nodes = np.pad(as_matrix(lists.flatten()), [(0, 0), (TIME, 0)])
            if records.shape[1] != self._width or nodes.shape[1] != AMOUNTS + rules.amounts:
                raise ValueError("the stored counters do not fit the features")
            in_history = np.repeat(self._is_history(keys), np.diff(bounds))
            items = one_array(snapshot["items"]).flatten()
            nodes[in_history, ITEM : ITEM + 2] = self.items.add_column(items.dictionary_encode())
        filled = np.diff(bounds) > 0
        records[:, HEAD] = np.where(filled, bounds[:-1], NONE)
        records[:, TAIL] = np.where(filled, bounds[1:] - 1, NONE)
        nodes[:, NEXT] = np.arange(1, len(nodes) + 1)
        nodes[bounds[1:][filled] - 1, NEXT] = NONE
        used = np.array([len(records), len(nodes), NONE])
        self.memory = Memory(index.of(keys), records, nodes, used, np.array(timing), self._rules)

    def _is_history(self, keys: np.ndarray) -> np.ndarray:
        return self._rules[(keys >> np.uint64(HASH_BITS)).astype(int) - 1, MAX_LENGTH] > 0

    def snapshot(self) -> pa.Table:
        keys = index.keys_in(self.memory.slots)
        order = np.argsort(keys)
        keys, records = keys[order], self.memory.records[order]
        bounds, numbers = _lists(records, self.memory.nodes, self.memory.used[NODES])
        nodes, is_history = self.memory.nodes[numbers], self._is_history(keys)
        in_history = np.repeat(is_history, np.diff(bounds))
        items = self.items.take(nodes[in_history, ITEM].astype(np.int32)).dictionary_decode()
        nodes[in_history, ITEM:] = 0  # the numbers are this process's own
        item_bounds = np.append(0, np.cumsum(np.diff(bounds) * is_history))
        columns = {
            "key": keys,
            "record": as_lists(records[:, NEWEST:]),
            "nodes": pa.LargeListArray.from_arrays(bounds, as_lists(nodes[:, TIME:])),
            "items": pa.LargeListArray.from_arrays(item_bounds, items),
        }
        return pa.table(columns)

    @property
    def keys(self) -> int:
        return int(self.memory.used[KEYS])

    @property
    def nbytes(self) -> int:
        _, records, nodes, used, _, _ = self.memory
        in_nodes = int(used[NODES]) * nodes.strides[0]
        return self.keys * (records.strides[0] + _SLOT_BYTES) + in_nodes + self.items.nbytes

    def scratch(self) -> np.ndarray:
        """For `kernels.read_counter`."""
        return np.empty(self._width)

    def make_room(self, events: int) -> None:
        """For so many calls of `kernels.add`."""
        slots, records, nodes, used, _, _ = self.memory
        keys, in_use = used[KEYS] + events, used[NODES] + events
        if keys > index.room(slots):
            slots = index.of(index.keys_in(slots), events)
        elif keys <= len(records) and in_use <= len(nodes):
            return
        records, nodes = grown(records, keys), grown(nodes, in_use)
        self.memory = self.memory._replace(slots=slots, records=records, nodes=nodes)

    def add(self, keys: np.ndarray, times: np.ndarray, amounts: np.ndarray) -> None:
        """`keys` are [events, features], with 0 where an event does not count. `amounts` are
        [events, features, amounts], and start with what `items.add` gave for a history."""
        self.make_room(keys.size)
        _add_all(self.memory, keys, times, amounts)

    def forget(self, now: float) -> None:
        """Drops the keys that have expired and, above the memory cap, the idlest of the others."""
        most_bytes = int(self.rules.most_bytes * _KEPT_AT_THE_CAP)
        self._load(pruned(self.snapshot(), now - self.rules.expiry, most_bytes))


def pruned(snapshot: pa.Table, oldest: float, most_bytes: int) -> pa.Table:
    """The most recently seen keys, from `oldest` on, that a state holds in so many bytes."""
    if not len(snapshot):
        return snapshot
    records = as_matrix(snapshot["record"])
    nodes = pc.list_value_length(snapshot["nodes"]).to_numpy()
    node_width = TIME + snapshot["nodes"].type.value_type.list_size
    sizes = 8 * (NEWEST + records.shape[1] + nodes * node_width) + _SLOT_BYTES
    newest_first = np.argsort(-records[:, 0], kind="stable")
    kept = newest_first[sizes[newest_first].cumsum() <= most_bytes]
    return snapshot.take(np.sort(kept[records[kept, 0] >= oldest]))


@compiled
def _lists(records: np.ndarray, nodes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each record's nodes, one list after another, and where the lists lie."""
    bounds, numbers = np.zeros(len(records) + 1, np.int64), np.empty(most, np.int64)
    for i in range(len(records)):
        at, end = as_int(records[i, HEAD]), bounds[i]
        while at != NONE:
            numbers[end] = at
            at, end = as_int(nodes[at, NEXT]), end + 1
        bounds[i + 1] = end
    return bounds, numbers[: bounds[-1]]


@routine
def _add_all(memory: Memory, keys: np.ndarray, times: np.ndarray, amounts: np.ndarray) -> None:
    for event in range(len(keys)):
        for feature in range(keys.shape[1]):
            index.fetch_early(memory.slots, keys[min(event + _AHEAD, len(keys) - 1), feature])
            kernels.add(memory, keys[event, feature], times[event], amounts[event, feature])
