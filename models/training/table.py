"""The embedding table during training. A step reads and writes only the rows that it touches."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from clickforest.models.fields import Tensor
from clickforest.models.network import Network
from clickforest.models.training.optimizers import Optimizer
from clickforest.models.training.variables import chunks, read_rows, scatter, write_rows, zeros
from clickforest.runtime import progress


class TouchedRows(NamedTuple):
    """Some of the table's rows, during a step."""

    numbers: Tensor
    state: Tensor
    weights: list[Tensor]
    """The linear weights and the embeddings, after the decay that they missed."""


class Table:
    """A row holds an id's weights, its optimizer's slots and the step that last touched it.

    Side by side, they cost one cache miss, one gather and one scatter. Decay applies to the whole
    table at every step, and a row catches up on it when it is next read.
    """

    def __init__(
        self, network: Network, wide: Optimizer, embeddings: Optimizer, epochs_per_step: float
    ) -> None:
        self.optimizers, self.widths = (wide, embeddings), (network.weight_columns, network.width)
        self.rows, self.epochs_per_step = network.schema.rows, epochs_per_step
        self.inits = (network.weight_init, network.options.init)
        parts = zip(self.widths, self.optimizers, strict=True)
        slots = [width for width, optimizer in parts for _ in range(optimizer.slots)]
        self.sizes = [*self.widths, *slots, 1]
        self.strength = tf.Variable(1.0, trainable=False)
        """Multiplies the decay."""
        size = self.rows * 4 / 2**20
        progress.say(
            f"Table: {self.rows:,} rows of {sum(self.widths)}; {size * sum(self.widths):,.1f} MB "
            f"of weights, held three times, and {size * sum(self.sizes[2:]):,.1f} MB "
            "for the optimizer"
        )
        # One spare row takes the padding that keeps compiled shapes few.
        self.state = zeros(self.rows + 1, sum(self.sizes))
        self.counts: tf.Variable | None = None
        """How often each row occurs in training, where a penalty needs it."""
        self.touched: tf.Variable | None = None
        """1 for each row that was written, where BMUF needs it."""

    def reset(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        deviations = np.repeat(self.inits, self.widths).astype(np.float32)
        for rows in chunks(self.rows):
            fresh = np.zeros((rows.stop - rows.start, sum(self.sizes)), np.float32)
            shape = (len(fresh), len(deviations))
            fresh[:, : shape[1]] = (random.random(shape, np.float32) - 0.5) * 12**0.5 * deviations
            self.put(rows, fresh)

    def start_from(self, weights: np.ndarray) -> None:
        """With empty slots."""
        for rows in chunks(self.rows):
            self.put(rows, np.pad(weights[rows], [(0, 0), (0, sum(self.sizes[2:]))]))

    def put(self, rows: slice, values: np.ndarray) -> None:
        write_rows(self.state, rows, values.astype(np.float32, copy=False))

    def set_counts(self, counts: np.ndarray) -> None:
        """In the strategy's scope. A constant would be sent whole to each replica at every step."""
        self.counts = zeros(len(counts))
        for rows in chunks(len(counts)):
            write_rows(self.counts, rows, counts[rows])

    def rows_at(self, numbers: Tensor, step: Tensor) -> TouchedRows:
        state = tf.gather(self.state, numbers)
        return TouchedRows(numbers, state, self.catch_up(state, step))

    def write(self, numbers: Tensor, state: Tensor) -> None:
        scatter(self.state, numbers, state)
        if self.touched is not None:
            scatter(self.touched, numbers, tf.ones_like(numbers, tf.float32))

    def weights(self, rows: slice, step: int) -> list[Tensor]:
        return self.catch_up(read_rows(self.state, rows), step)

    def catch_up(self, state: Tensor, step: Tensor) -> list[Tensor]:
        """The linear weights and the embeddings of some rows, as of `step`."""
        missed = (step - state[:, -1:]) * self.epochs_per_step * self.strength
        starts = (0, self.widths[0])
        return [
            optimizer.decayed(state[:, start : start + width], missed)
            for optimizer, start, width in zip(self.optimizers, starts, self.widths, strict=True)
        ]

    def update(self, rows: TouchedRows, gradients: list[Tensor], step: Tensor, age: Tensor) -> None:
        """`age` also counts the steps of the runs that this one started from."""
        *slots, last = tf.split(rows.state, self.sizes, 1)[2:]
        new_weights, new_slots = [], []
        for optimizer, w, g in zip(self.optimizers, rows.weights, gradients, strict=True):
            own, slots = slots[: optimizer.slots], slots[optimizer.slots :]
            if w.shape[1]:
                share = (step - last) * self.epochs_per_step
                if optimizer.options.l2_by_count:
                    share = 1 / tf.gather(self.counts, rows.numbers)[:, None]
                w, own = optimizer(w, g, own, age, share)
            new_weights.append(w)
            new_slots += own
        self.write(rows.numbers, tf.concat([*new_weights, *new_slots, 0 * last + step], 1))
