"""The forest's training set: rows, with the network's scores as their targets.

The embeddings have seen the training labels, so trees fitted to those labels would trust them too
much. The trees learn the network's scores instead, which carry no more of the labels than the
network does.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from clickforest.models.training import new_ids
from clickforest.pipeline.encoding.encoded import Encoded
from clickforest.pipeline.measures.task import Task
from clickforest.pipeline.stored.records import Records


class DistillationSet(NamedTuple):
    rows: Encoded
    weight: np.ndarray
    logits: np.ndarray
    """The network's, calibrated."""
    scores: np.ndarray
    """The same at the rows' own odds, which `offset` shifts where negatives were dropped."""
    offset: float
    task: Task

    @classmethod
    def of(
        cls,
        records: Records,
        teacher: Callable[[Encoded], np.ndarray],
        limit: int,
        hide: Mapping[str, float] | None = None,
    ) -> "DistillationSet":
        """`hide` is the network's `train.hide`."""
        train, task = records.sample("train", limit), records.task
        rows = new_ids.aged(train.encoded, hide or {}, records.schema)
        logits, weight = teacher(rows), train.weight / records.manifest.mean_weight
        scores = task.link(logits + records.offset)
        return cls(rows, weight, logits, scores, records.offset, task)

    def error(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The loss's gradient by the forest's logits for some rows."""
        predicted = self.task.link(logits + self.offset)
        return ((predicted - self.scores[rows]) * self.weight[rows]).astype(np.float32)
