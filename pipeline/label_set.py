"""A job's labels together: the funnels among them, and the one score that they add up to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from clickforest.pipeline.label import Label
from clickforest.pipeline.measures.metrics import Metrics
from clickforest.pipeline.measures.task import TASKS

NO_PARENT = -1
SCORE = "score"
Scores = TypeVar("Scores")
"""Numbers, arrays or tensors."""


class LabelSet:
    """A label stands after the one that it follows. The first is the main one."""

    def __init__(self, labels: Sequence[Label], score: Mapping[str, float] | None = None) -> None:
        self.labels, self.names = list(labels), [label.column for label in labels]
        self.tasks = [TASKS[label.task] for label in labels]
        self.parents = [self.names.index(la.after) if la.after else NO_PARENT for la in labels]
        self.weights = [(score or {self.names[0]: 1.0}).get(name, 0.0) for name in self.names]
        self.is_plain = self.weights == [1.0]
        """Whether the score is all that a model gives."""
        self.in_score = [bool(weight) for weight in self.weights]
        """Whether the score depends on each."""
        for number, parent in reversed(list(enumerate(self.parents))):
            if parent != NO_PARENT and self.in_score[number]:
                self.in_score[parent] = True

    def __len__(self) -> int:
        return len(self.labels)

    def overall(self, given_parent: Sequence[Scores]) -> list[Scores]:
        """Each label's score over all impressions, from its score where its parent happened."""
        found: list = []
        for own, parent in zip(given_parent, self.parents, strict=True):
            found.append(own if parent == NO_PARENT else own * found[parent])
        return found

    def score(self, overall: Sequence[Scores]) -> Scores:
        pairs: list = [pair for pair in zip(self.weights, overall, strict=True) if pair[0]]
        return sum(weight * scores for weight, scores in pairs)  # type: ignore[return-value]

    def summarize(
        self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray, group: np.ndarray | None
    ) -> list[Metrics]:
        """Each label's metrics on the rows that have it, from matrices of [rows, labels]."""
        found: list[Metrics] = []
        for number, task in enumerate(self.tasks):
            rows = ~np.isnan(targets[:, number])
            columns = targets[rows, number], scores[rows, number], weights[rows, number]
            groups = None if group is None else group[rows]
            found.append(task.summarize(*columns, groups) if rows.any() else {"rows": 0})
        return found

    def filled(self, targets: np.ndarray) -> np.ndarray:
        """[rows, labels], with those blanks filled in that a funnel decides."""
        targets = targets.copy()
        children = [pair for pair in enumerate(self.parents) if pair[1] != NO_PARENT]
        for child, parent in reversed(children):
            targets[np.isnan(targets[:, parent]) & (np.abs(targets[:, child]) > 0), parent] = 1
        for child, parent in children:
            targets[np.isnan(targets[:, child]) & (targets[:, parent] == 0), child] = 0
        return targets

    def contradictions(self, targets: np.ndarray) -> np.ndarray:
        """[rows, labels]: where a label has happened although its parent has not."""
        has_parent = np.array(self.parents) != NO_PARENT
        return has_parent & (targets[:, self.parents] == 0) & (np.abs(targets) > 0)

    def targets(self, clean: Sequence[pa.Array]) -> np.ndarray:
        """float32 [rows, labels] from each label's clean column, with NaN where it is unknown."""
        columns = [label.encode(own) for label, own in zip(self.labels, clean, strict=True)]
        return self.filled(np.column_stack(columns))

    def read(self, raw: Mapping[str, pa.Array]) -> np.ndarray:
        """`targets` from raw columns. An absent one is blank."""
        blank = pa.nulls(len(next(iter(raw.values()))))
        return self.targets([label.clean(raw.get(label.column, blank)) for label in self.labels])


def label_folder(folder: Path, number: int) -> Path:
    """Where a network or a version keeps what is one label's own."""
    return folder / "labels" / str(number) if number else folder
