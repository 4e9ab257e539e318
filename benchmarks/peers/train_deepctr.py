"""DeepCTR, through Keras's `fit` on arrays in memory."""

import os
import time
from unittest import mock

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf

from benchmarks.peers.steps import BATCH, Rows, Steps, deepctr_columns, deepctr_model, serve

with mock.patch("threading.Thread.start"):  # its import asks the internet for a newer version
    from deepctr import feature_column, models


def build(name: str, data: str, tuned: bool) -> Steps:
    rows = Rows(data)
    model = deepctr_model(models, name, rows, deepctr_columns(feature_column, rows), tuned)
    # This AdaGrad updates only the rows of the batch.
    model.compile(
        tf.keras.optimizers.legacy.Adagrad(0.01) if tuned else "adam", "binary_crossentropy"
    )

    def steps(batches: int) -> float:
        ends: list[float] = []
        clock = tf.keras.callbacks.LambdaCallback(
            on_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        # One more batch, because the first also pays for setting `fit` up.
        model.fit(*rows.take(batches + 1), BATCH, verbose=0, callbacks=[clock])
        return ends[-1] - ends[0]

    return steps


if __name__ == "__main__":
    serve(build)
