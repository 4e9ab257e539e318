"""DeepCTR-Torch, through its `fit` on arrays in memory."""

import time
from unittest import mock

from benchmarks.peers.steps import BATCH, Rows, Steps, deepctr_columns, deepctr_model, serve

with mock.patch("threading.Thread.start"):  # its import asks the internet for a newer version
    from deepctr_torch import inputs, models


def build(name: str, data: str, tuned: bool) -> Steps:
    rows = Rows(data)
    model = deepctr_model(models, name, rows, deepctr_columns(inputs, rows, "length"), tuned)
    model.compile("adagrad" if tuned else "adam", "binary_crossentropy")

    def steps(batches: int) -> float:
        columns, label = rows.take(batches)
        for history in rows.histories:
            columns["length"] = (columns[history] > 0).sum(axis=1)
        began = time.perf_counter()
        model.fit(columns, label, BATCH, verbose=0)
        return time.perf_counter() - began

    return steps


if __name__ == "__main__":
    serve(build)
