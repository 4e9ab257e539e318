"""What the trainers share: the network's shape, the rows, and the talk with benchmarks.training."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

WIDTH, HIDDEN, ATTENTION, BATCH = 16, (256, 128, 64), (32,), 4096

Steps = Callable[[int], float]
"""Trains on that many further batches, and gives the seconds that they took."""


class Rows:
    """Encoded rows, by column. Ids start at 1, and histories are padded with 0."""

    def __init__(self, path: str) -> None:
        self.path, self.columns, self.start = path, dict(np.load(path)), 0
        self.label = self.columns.pop("label")
        self.sizes = json.loads(self.columns.pop("sizes").item())
        """Of each single id's vocabulary."""
        self.histories = {k: v.shape[1] for k, v in self.columns.items() if v.ndim == 2}
        self.numbers = [k for k, v in self.columns.items() if v.dtype.kind == "f"]
        self.candidates = [name.removeprefix("hist_") for name in self.histories]

    def take(self, batches: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = np.arange(self.start, self.start + batches * BATCH) % len(self.label)
        self.start += len(rows)
        return {name: column[rows] for name, column in self.columns.items()}, self.label[rows]


def deepctr_columns(library: Any, rows: Rows, length: str | None = None) -> list[Any]:
    """DeepCTR and DeepCTR-Torch describe their inputs alike."""
    columns = [library.SparseFeat(name, size, WIDTH) for name, size in rows.sizes.items()]
    for (name, longest), of in zip(rows.histories.items(), rows.candidates, strict=True):
        item = library.SparseFeat(name, rows.sizes[of], WIDTH, embedding_name=of)
        columns.append(library.VarLenSparseFeat(item, longest, length_name=length))
    return columns + [library.DenseFeat(name, 1) for name in rows.numbers]


def deepctr_model(models: Any, name: str, rows: Rows, columns: list[Any], tuned: bool) -> Any:
    """An L2 penalty makes every step touch the whole table, so a tuned model has none."""
    options: dict[str, Any] = {"dnn_hidden_units": HIDDEN}
    options |= {"l2_reg_embedding": 0} if tuned else {}
    if name == "din":
        options |= {"att_hidden_size": ATTENTION, "att_activation": "relu"}
        return models.DIN(columns, rows.candidates, att_weight_normalization=True, **options)
    options |= {"l2_reg_linear": 0} if tuned else {}
    return {"deepfm": models.DeepFM, "wide_deep": models.WDL}[name](columns, columns, **options)


def serve(build: Callable[[str, str, bool], Steps]) -> None:
    """Answers lines of [model, data, tuned, batches] with seconds."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    built: dict[tuple[str, str, bool], Steps] = {}
    for line in sys.stdin:
        model, data, tuned, batches = json.loads(line)
        if (key := (model, data, tuned)) not in built:
            built[key] = build(*key)
        print(built[key](batches), file=answers, flush=True)
